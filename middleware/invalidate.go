package middleware

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/breakwater/breakwater/internal/fleet"
	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/tag"
)

// ErrPending is wrapped by the error of a change that holds on this instance
// but that Redis did not take in time. It is retried until Redis does, so the
// caller need not repeat it.
var ErrPending = fleet.ErrPending

// Invalidate ends the entries that carry any of the tags, in every pipeline and
// on every instance. Once it has returned, even with [ErrPending], no later
// request to this instance gets them, nor the result of a load that was under way.
//
// It waits on Redis no longer than Config.RedisBudget or ctx's deadline. A
// context that has ended does not stop it: the data has changed all the same.
func (g *Guard) Invalidate(ctx context.Context, tags ...string) error {
	hashed := make([]tag.Tag, len(tags))
	for i, name := range tags {
		hashed[i] = tag.Named(strings.TrimSpace(name))
	}
	return g.publish(g.budget(ctx), fleet.Invalidations(hashed)...)
}

// InvalidatePaths is [Guard.Invalidate] for the entries of URL paths, such as
// "/products/42", under every host, query and variant.
func (g *Guard) InvalidatePaths(ctx context.Context, paths ...string) error {
	hashed := make([]tag.Tag, len(paths))
	for i, path := range paths {
		u, err := url.ParseRequestURI(path)
		if err != nil {
			return fmt.Errorf(`breakwater: nothing was invalidated; give paths like "/products/42": %w`, err)
		}
		hashed[i] = tag.Path(u.Path)
	}
	return g.publish(g.budget(ctx), fleet.Invalidations(hashed)...)
}

// InvalidatePipelines is [Guard.Invalidate] for all the entries of the named
// pipelines, which this instance need not have.
func (g *Guard) InvalidatePipelines(ctx context.Context, names ...string) error {
	hashed := make([]tag.Tag, len(names))
	for i, name := range names {
		hashed[i] = tag.Pipeline(name)
	}
	return g.publish(g.budget(ctx), fleet.Invalidations(hashed)...)
}

func (g *Guard) budget(ctx context.Context) *link.Budget {
	budget := g.config.RedisBudget
	if deadline, ok := ctx.Deadline(); ok {
		budget = min(budget, time.Until(deadline))
	}
	return new(link.Budget(budget))
}

// publish applies messages here, sends them to the fleet, and books their repeat.
func (g *Guard) publish(budget *link.Budget, messages ...fleet.Message) error {
	for _, m := range messages {
		g.repeatLater(m.Tags)
	}
	return g.publishOnce(budget, messages)
}

func (g *Guard) publishOnce(budget *link.Budget, messages []fleet.Message) error {
	if g.fleet == nil || len(messages) == 0 {
		for _, m := range messages {
			g.memory.Invalidate(m.Tags)
		}
		return nil
	}
	if err := g.fleet.Publish(context.Background(), budget, messages...); err != nil {
		return fmt.Errorf("breakwater: %w", err)
	}
	return nil
}
