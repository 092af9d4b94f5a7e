package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const degradeTopic = "degrade"

// ErrDegraded refuses a call of an origin that [Core.Degrade] has closed.
var ErrDegraded = errors.New("breakwater: the degrade switch is on")

// Degrade closes a group's origin for the given time, on every instance.
func (c *Core) Degrade(ctx context.Context, pipeline string, d time.Duration) error {
	if g := c.Group(pipeline); g == nil || g.Breaker == nil {
		return fmt.Errorf("breakwater: there is no pipeline named %q with a Cache, Breaker or Fallback", pipeline)
	}
	return c.give(ctx, &c.degrades, &Order{Pipeline: pipeline}, d)
}

// DegradedUntil returns the zero time unless the degrade switch is on.
func (g *Group) DegradedUntil() time.Time {
	if o := g.degraded.inForce(); o != nil {
		return time.UnixMilli(o.Until)
	}
	return time.Time{}
}
