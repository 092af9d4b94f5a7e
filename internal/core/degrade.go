package core

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater/breakwater/internal/fleet"
	"github.com/breakwater/breakwater/internal/tag"
)

const (
	switchTopic = "degrade"
	// reminderEvery is how long an instance that starts late can miss an order
	// that Redis has lost, or trimmed from its log.
	reminderEvery = 2 * time.Second
)

// ErrDegraded refuses a call of an origin that [Core.Degrade] has closed.
var ErrDegraded = errors.New("breakwater: the pipeline is degraded")

// Degrade closes a group's origin for the given time, on every instance.
func (c *Core) Degrade(ctx context.Context, pipeline string, d time.Duration) error {
	if g := c.Group(pipeline); g == nil || g.Breaker == nil {
		return fmt.Errorf("breakwater: there is no pipeline named %q with a Cache, Breaker or Fallback", pipeline)
	}
	order := c.switches.issue(pipeline, d)
	c.Logger.Warn("degrade switch set", "pipeline", pipeline, "for", max(d, 0))
	if c.Fleet == nil {
		return nil
	}
	body, err := json.Marshal(order)
	if err != nil {
		return fmt.Errorf("breakwater: %w", err)
	}
	message := fleet.Message{Topic: switchTopic, Body: body}
	c.mu.Lock() // so that Close either waits for the reminder or has prevented it
	if d > 0 && c.ctx.Err() == nil {
		c.workers.Go(func() { c.remind(order, message) })
	}
	c.mu.Unlock()
	return c.Publish(ctx, c.Budget(ctx), message)
}

// remind repeats an order to the fleet for as long as it is in force.
func (c *Core) remind(order switchOrder, message fleet.Message) {
	one := c.switches.get(order.Pipeline)
	for {
		select {
		case <-time.After(reminderEvery):
		case <-c.ctx.Done():
			return
		}
		if one.until.Load() != order.Until || !one.on() {
			return
		}
		if c.Fleet.Following() {
			_ = c.Publish(c.ctx, c.Budget(c.ctx), message) // what is pending is retried
		}
	}
}

// A switchOrder is the body of a message in the fleet's log. Times are Unix milliseconds.
type switchOrder struct {
	Pipeline string `json:"pipeline"`
	Issued   int64  `json:"issued"` // the latest order wins, whenever it arrives
	Until    int64  `json:"until"`
}

type degradeSwitch struct {
	issued int64 // guarded by switches.mu
	until  atomic.Int64
}

func (s *degradeSwitch) on() bool {
	until := s.until.Load()
	return until != 0 && time.Now().UnixMilli() < until
}

// switches holds orders by name, since one may arrive before its pipeline is built.
type switches struct {
	mu     sync.Mutex
	byName map[string]*degradeSwitch
}

func (s *switches) get(pipeline string) *degradeSwitch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName == nil {
		s.byName = map[string]*degradeSwitch{}
	}
	if s.byName[pipeline] == nil {
		s.byName[pipeline] = new(degradeSwitch)
	}
	return s.byName[pipeline]
}

// issue applies a new order, which outranks every one seen here even if our clock is behind.
func (s *switches) issue(pipeline string, d time.Duration) switchOrder {
	one, now := s.get(pipeline), time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	order := switchOrder{Pipeline: pipeline, Issued: max(now.UnixMilli(), one.issued+1)}
	if d > 0 {
		order.Until = now.Add(d).UnixMilli()
	}
	one.apply(order)
	return order
}

func (s *degradeSwitch) apply(order switchOrder) {
	if order.Issued >= s.issued {
		s.issued = order.Issued
		s.until.Store(order.Until)
	}
}

// Receive implements fleet.Subscriber.
func (s *switches) Receive(_ tag.Stamp, body []byte) {
	var order switchOrder
	if json.Unmarshal(body, &order) != nil {
		return
	}
	one := s.get(order.Pipeline)
	s.mu.Lock()
	defer s.mu.Unlock()
	one.apply(order)
}

// Lost implements fleet.Subscriber. A missed order runs out by itself.
func (s *switches) Lost() {}
