package middleware

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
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

// Degrade closes a pipeline's origin for the given time, on every instance.
// Reads get what is cached, however stale its policy allows, then the fallback,
// then 503; writes get 503. A duration of zero opens the origin again. The
// error may wrap [ErrPending].
func (g *Guard) Degrade(ctx context.Context, pipeline string, d time.Duration) error {
	if !slices.ContainsFunc(g.allPipelines(), func(p *Pipeline) bool { return p.name == pipeline && p.breaker != nil }) {
		return fmt.Errorf("breakwater: there is no pipeline named %q with a Cache, Breaker or Fallback", pipeline)
	}
	order := g.switches.issue(pipeline, d)
	g.config.Logger.Warn("degrade switch set", "pipeline", pipeline, "for", max(d, 0))
	if g.fleet == nil {
		return nil
	}
	body, err := json.Marshal(order)
	if err != nil {
		return fmt.Errorf("breakwater: %w", err)
	}
	message := fleet.Message{Topic: switchTopic, Body: body}
	g.mu.Lock() // so that Close either waits for the reminder or has prevented it
	if d > 0 && g.ctx.Err() == nil {
		g.sweeper.Go(func() { g.remind(order, message) })
	}
	g.mu.Unlock()
	return g.publish(g.budget(ctx), message)
}

// remind repeats an order to the fleet for as long as it is in force.
func (g *Guard) remind(order switchOrder, message fleet.Message) {
	one := g.switches.get(order.Pipeline)
	for {
		select {
		case <-time.After(reminderEvery):
		case <-g.ctx.Done():
			return
		}
		if one.until.Load() != order.Until || !one.on() {
			return
		}
		if g.fleet.Following() {
			_ = g.publish(g.budget(g.ctx), message) // what is pending is retried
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
	one.obey(order)
	return order
}

func (s *degradeSwitch) obey(order switchOrder) {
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
	one.obey(order)
}

// Lost implements fleet.Subscriber. A missed order runs out by itself.
func (s *switches) Lost() {}
