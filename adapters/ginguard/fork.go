package ginguard

import (
	"net/http"
	"reflect"
	"slices"
	"unsafe"

	"github.com/gin-gonic/gin"

	"github.com/breakwater/breakwater/internal/adapter"
)

// The private fields that Copy leaves out, and without which a copy cannot go
// on down the chain. This file is the only one that reaches into Gin.
var (
	handlers = adapter.FieldOf[gin.HandlersChain](reflect.TypeFor[gin.Context](), "handlers")
	index    = adapter.FieldOf[int8](reflect.TypeFor[gin.Context](), "index")
	sameSite = adapter.FieldOf[http.SameSite](reflect.TypeFor[gin.Context](), "sameSite")
)

func (x exchange) Forkable() bool {
	// Copy is Gin's one way to read all the keys under their lock.
	return handlers.Found && index.Found && sameSite.Found && !adapter.Tethered(x.c.Copy().Keys, reflect.TypeOf(x.c))
}

func (x exchange) Fork() adapter.Fork {
	c := x.c.Copy()
	c.Errors, c.Accepted = slices.Clone(x.c.Errors), slices.Clone(x.c.Accepted)
	handlers.Copy(unsafe.Pointer(c), unsafe.Pointer(x.c))
	index.Copy(unsafe.Pointer(c), unsafe.Pointer(x.c))
	sameSite.Copy(unsafe.Pointer(c), unsafe.Pointer(x.c))
	return fork{exchange{c}}
}

type fork struct{ exchange }

func (f fork) Join(to adapter.Exchange) {
	c := to.(exchange).c
	for key, value := range f.c.Copy().Keys {
		c.Set(key, value)
	}
	index.Copy(unsafe.Pointer(c), unsafe.Pointer(f.c))
}
