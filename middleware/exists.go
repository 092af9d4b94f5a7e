package middleware

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/breakwater/breakwater/internal/existence"
	"github.com/breakwater/breakwater/internal/fleet"
	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/tally"
	"github.com/breakwater/breakwater/store/filter"
)

// IDSet knows which ids certainly do not exist. A [filter.Filter] is one.
type IDSet interface {
	// MayContain must return true for every id that exists. It is called for
	// every read, from many goroutines.
	MayContain(id string) bool
}

// Existence is a policy's existence check. The zero Existence checks nothing.
type Existence struct {
	param  string
	ids    IDSet
	filter *existence.Filter // ids, if it is one of ours
}

// Exists answers 404 to a read whose path or query parameter is not in ids.
// Give the parameter a rule in Params: ids is then asked for its canonical
// form, so that "007" finds row 7. Writes are not checked.
func Exists(param string, ids IDSet) Existence {
	own, _ := ids.(*filter.Filter)
	return Existence{param: param, ids: ids, filter: (*existence.Filter)(own)}
}

func (e Existence) check() error {
	_, own := e.ids.(*filter.Filter)
	if (e.param == "") != (e.ids == nil) || own && e.filter == nil {
		return errors.New("needs a parameter's name and a set of ids; Guard.Filter makes one")
	}
	return nil
}

// exists refuses a read of an id that is known not to exist.
func (q *request) exists() bool {
	e := &q.p.exists
	if e.ids == nil || q.isWrite() || q.r.Method == http.MethodOptions {
		return true
	}
	var one [1]string
	ids := q.params(e.param, one[:0])
	for _, id := range ids {
		if e.ids.MayContain(id) {
			return true
		}
	}
	if len(ids) == 0 {
		return q.p.params.HasPath(e.param) || slices.Contains(q.p.params.QueryNames(), e.param) || q.misconfigured(fmt.Errorf(
			"Exists cannot read the parameter %q; mount the pipeline on the route that has it, or give it an Optional rule in Params", e.param))
	}
	if e.filter != nil {
		e.filter.CountRejected()
	}
	return q.affords() && q.refuse(tally.Filtered, Problem{Status: http.StatusNotFound, Detail: "There is no such resource."})
}

// Filter starts an existence filter, or returns an error that names the wrong
// setting. It lets every id through until its first scan ends, and stops when
// the Guard closes. The name must be unique in the Guard, and the same on every instance.
func (g *Guard) Filter(name string, config filter.Config) (*filter.Filter, error) {
	if err := checkName(name); err != nil {
		return nil, fmt.Errorf("breakwater: filter name: %w", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.ctx.Err() != nil:
		return nil, errClosed
	case g.filterNamed(name) != nil:
		return nil, fmt.Errorf("breakwater: filter %q exists already; reuse it, or choose another name", name)
	}
	f, err := existence.Start(name, existence.Config(config), existence.Host{
		Fleet:  g.fleet,
		Logger: g.config.Logger,
		Publish: func(messages ...fleet.Message) error {
			return g.publish(new(link.Budget(g.config.RedisBudget)), messages...)
		},
	})
	if err != nil {
		return nil, fmt.Errorf("breakwater: filter %q: %w", name, err)
	}
	g.filters = append(g.filters, f)
	return (*filter.Filter)(f), nil
}

// RebuildFilter is [filter.Filter.Rebuild] for a filter known by its name.
func (g *Guard) RebuildFilter(ctx context.Context, name string) error {
	g.mu.Lock()
	f := g.filterNamed(name)
	g.mu.Unlock()
	if f == nil {
		return fmt.Errorf("breakwater: there is no filter named %q", name)
	}
	return (*filter.Filter)(f).Rebuild(ctx)
}

// filterNamed needs g.mu held.
func (g *Guard) filterNamed(name string) *existence.Filter {
	for _, f := range g.filters {
		if f.Name() == name {
			return f
		}
	}
	return nil
}
