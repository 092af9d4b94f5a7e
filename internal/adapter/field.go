package adapter

import (
	"net/url"
	"reflect"
	"unsafe"
)

// Field reaches a private field of type T in a framework's context.
type Field[T any] struct {
	offset uintptr
	// Found is false if the struct has no such field of that type, as a newer
	// version of the framework may not. Its methods must then not be called.
	Found bool
}

// FieldOf looks for the named field in a struct type.
func FieldOf[T any](owner reflect.Type, name string) Field[T] {
	f, ok := owner.FieldByName(name)
	return Field[T]{offset: f.Offset, Found: ok && len(f.Index) == 1 && f.Type == reflect.TypeFor[T]()}
}

// In returns the field of the struct at owner, which has the type given to FieldOf.
func (f Field[T]) In(owner unsafe.Pointer) *T { return (*T)(unsafe.Add(owner, f.offset)) }

// Copy copies the field between two such structs.
func (f Field[T]) Copy(to, from unsafe.Pointer) { *f.In(to) = *f.In(from) }

// Decode decodes a path parameter of a router that matches on URL.RawPath when
// there is one, and then leaves its parameters escaped.
func Decode(u *url.URL, value string) string {
	if u.RawPath != "" {
		if decoded, err := url.PathUnescape(value); err == nil {
			return decoded
		}
	}
	return value
}
