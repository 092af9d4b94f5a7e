package middleware

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater/breakwater/internal/chain"
	"github.com/breakwater/breakwater/internal/clientip"
	"github.com/breakwater/breakwater/internal/existence"
	"github.com/breakwater/breakwater/internal/fleet"
	"github.com/breakwater/breakwater/internal/link"
	"github.com/breakwater/breakwater/internal/readthrough"
)

// Guard is one application's cache, and its place in the fleet. It is safe for
// concurrent use.
type Guard struct {
	config  Config
	prefix  string // of every key outside the process
	proxies clientip.Proxies
	clock   clock

	memory *chain.Memory
	engine *readthrough.Engine
	redis  *link.Link
	fleet  *fleet.Fleet // nil without Redis

	requests sync.Pool
	numerals numerals
	switches switches
	repeats  repeats
	warmups  atomic.Int32 // under way
	buffered atomic.Int64 // bytes of request bodies in memory
	sending  atomic.Int64 // bytes of answers that wait in buffers for their clients

	mu        sync.Mutex // guards pipelines and filters
	pipelines []*Pipeline
	filters   []*existence.Filter

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	sweeper sync.WaitGroup
	close   func() error
}

// New returns a Guard, or an error that names the wrong setting. It waits at
// most a quarter of a second for Redis, and does not need it to be up.
func New(config Config) (*Guard, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, fmt.Errorf("breakwater: Config.%w", err)
	}
	proxies, err := clientip.ParseProxies(config.TrustedProxies)
	if err != nil {
		return nil, fmt.Errorf("breakwater: Config.TrustedProxies%w", err)
	}

	g := &Guard{
		config:  config,
		prefix:  "breakwater:" + config.Name + ":",
		proxies: proxies,
		clock:   clock{start: time.Now()},
		memory:  chain.NewMemory(config.Memory, time.Now().UnixMilli()),
		redis:   link.New("redis", config.Logger),
	}
	g.clock.set(g.clock.start)
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.close = sync.OnceValue(g.shutDown)
	g.requests.New = requestMaker()
	if config.Redis != nil {
		g.fleet = fleet.New(fleet.Options{
			Redis:  config.Redis,
			Link:   g.redis,
			Prefix: g.prefix,
			Marks:  g.memory.LogMarks(),
			Memory: g.memory,
			Logger: config.Logger,
		})
		g.fleet.Subscribe(switchTopic, &g.switches)
		g.fleet.Start()
	}
	tier, tierLink := allowRefusals(config.Tier), link.New("tier", config.Logger)
	g.engine = readthrough.New(chain.New(g.memory, g.prefix+"entry:", tier, tierLink, g.fleet))
	g.sweeper.Go(g.sweep)
	return g, nil
}

// Pipeline returns the pipeline for one group of handlers, or an error that
// names the wrong setting. The name is part of its keys and metrics: it must be
// unique in the Guard, and the same on every instance.
func (g *Guard) Pipeline(name string, policy Policy) (*Pipeline, error) {
	if err := checkName(name); err != nil {
		return nil, fmt.Errorf("breakwater: pipeline name: %w", err)
	}
	p, err := policy.compile(g, name)
	if err != nil {
		return nil, fmt.Errorf("breakwater: pipeline %q: Policy.%w", name, err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.ContainsFunc(g.pipelines, func(other *Pipeline) bool { return other.name == name }) {
		return nil, fmt.Errorf("breakwater: pipeline %q exists already; reuse it, or choose another name", name)
	}
	g.pipelines = append(g.pipelines, p)
	return p, nil
}

// Close cancels background work and hands Redis the invalidations that are
// still pending; its error says if any are lost. Call it after the server has
// shut down, and before closing the Redis client.
func (g *Guard) Close() error { return g.close() }

func (g *Guard) shutDown() error {
	g.mu.Lock()
	g.stop()
	filters := g.filters
	g.mu.Unlock()
	for _, f := range filters {
		f.Close()
	}
	g.sweeper.Wait()
	g.engine.Close()
	g.repeatAll()
	if g.fleet != nil {
		if err := g.fleet.Close(); err != nil {
			return fmt.Errorf("breakwater: %w", err)
		}
	}
	return nil
}

var errClosed = errors.New("breakwater: the Guard is closed")

func (g *Guard) sweep() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			g.clock.set(time.Now())
			g.memory.Sweep(g.clock.now())
		case <-g.ctx.Done():
			return
		}
	}
}
