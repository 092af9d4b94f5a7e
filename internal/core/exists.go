package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/breakwater/breakwater/internal/existence"
	"github.com/breakwater/breakwater/internal/fleet"
	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/tag"
	"github.com/breakwater/breakwater/store/filter"
)

// IDSet is middleware.IDSet.
type IDSet interface{ MayContain(id string) bool }

// Existence is a group's existence check.
type Existence struct {
	ids    IDSet
	filter *existence.Filter // ids, if it is one of ours
}

// NewExistence returns the check against ids.
func NewExistence(ids IDSet) (*Existence, error) {
	own, isOwn := ids.(*filter.Filter)
	if ids == nil || isOwn && own == nil {
		return nil, errors.New("needs a set of ids; Guard.Filter makes one")
	}
	return &Existence{ids: ids, filter: (*existence.Filter)(own)}, nil
}

// Admits reports whether any of ids may exist, and counts a refusal.
func (e *Existence) Admits(ids ...string) bool {
	for _, id := range ids {
		if e.ids.MayContain(id) {
			return true
		}
	}
	if e.filter != nil {
		e.filter.CountRejected()
	}
	return false
}

// Unlikely reports whether Admits let ids through only because the filter may
// have missed additions. Their loads take the lowest class.
func (e *Existence) Unlikely(ids ...string) bool {
	return e.filter != nil && len(ids) > 0 && !slices.ContainsFunc(ids, func(id string) bool { return !e.filter.Unlikely(id) })
}

// AppendTags appends the tags that adding or removing ids invalidates.
func (e *Existence) AppendTags(tags []tag.Tag, ids ...string) []tag.Tag {
	if e.filter != nil {
		for _, id := range ids {
			tags = append(tags, tag.Row(e.filter.Name(), id))
		}
	}
	return tags
}

// NewFilter starts an existence filter, which stops when the Core closes.
func (c *Core) NewFilter(name string, config existence.Config) (*existence.Filter, error) {
	if err := CheckName(name); err != nil {
		return nil, fmt.Errorf("breakwater: filter name: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ctx.Err() != nil:
		return nil, ErrClosed
	case slices.ContainsFunc(c.filters, func(f *existence.Filter) bool { return f.Name() == name }):
		return nil, fmt.Errorf("breakwater: filter %q exists already; reuse it, or choose another name", name)
	}
	f, err := existence.Start(name, config, existence.Host{
		Fleet:  c.Fleet,
		Logger: c.Logger,
		Publish: func(messages ...fleet.Message) error {
			return c.Publish(c.ctx, new(link.Budget(c.RedisBudget)), messages...)
		},
	})
	if err != nil {
		return nil, fmt.Errorf("breakwater: filter %q: %w", name, err)
	}
	c.filters = append(c.filters, f)
	return f, nil
}

// Filters returns the filters, oldest first.
func (c *Core) Filters() []*existence.Filter {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.filters)
}
