package core

import (
	"context"
	"time"

	"github.com/breakwater/breakwater/internal/readthrough"
	"github.com/breakwater/breakwater/internal/trace"
)

// traceAdmission begins the attempt's span, and returns what to call once the gate has decided.
func (a *Attempt) traceAdmission(t trace.Tracer) func(refusal error) {
	a.values, a.span = t.Load(a.values, a.group.Name, len(a.Flights))
	for _, f := range a.Flights {
		f.Span.Store(a.span)
	}
	since := time.Now()
	return func(refusal error) {
		if t.Waited(a.values, "gate", since, refusal != nil, nil); refusal != nil {
			a.span.Report("refused")
			a.span.End()
		}
	}
}

func (g *Group) traceRefresh(ctx context.Context) (_ context.Context, done func()) {
	t := g.Core.Trace.Tracer()
	if t == nil {
		return ctx, func() {}
	}
	ctx, span := t.Refresh(ctx, g.Name)
	return ctx, span.End
}

func traceWait(ctx context.Context, t trace.Tracer, f *readthrough.Flight, since time.Time) {
	load, _ := f.Span.Load().(trace.Span)
	t.Waited(ctx, "flight", since, ctx.Err() != nil, load)
}

// Trace tells the tracer, if there is one, how the request of ctx for key ended.
func (g *Group) Trace(ctx context.Context, key []byte, r Record) {
	if t := g.Core.Trace.Tracer(); t != nil {
		g.traceRequest(ctx, t, key, r)
	}
}

func (g *Group) traceRequest(ctx context.Context, t trace.Tracer, key []byte, r Record) {
	part := g.Loader || Parent(ctx) != nil
	t.Served(ctx, trace.Request{Group: g.Name, Part: part, Outcome: r.Outcome.String(), Detail: r.detail(), Key: func() string {
		if len(key) == 0 {
			return ""
		}
		return g.Describe(string(key))
	}})
}
