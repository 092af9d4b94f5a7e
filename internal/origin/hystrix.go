package origin

import (
	"crypto/rand"
	"reflect"
	"sync"

	"github.com/afex/hystrix-go/hystrix"
	collector "github.com/afex/hystrix-go/hystrix/metric_collector"
)

// A hystrixCircuit is a hystrix-go circuit that is fed synchronously.
//
// As it comes, a circuit counts on two goroutines that never end, which hangs a
// synctest bubble, and each ReportEvent starts a third and keeps two timings
// for a minute. So this file, alone, reaches into its private fields: to end
// the goroutines, to count in its window directly, and to close it. Those
// fields have not changed since the module's last commit, in 2018.
type hystrixCircuit struct {
	*hystrix.CircuitBreaker
	counts *collector.DefaultMetricCollector
	mutex  *sync.RWMutex // guards open
	open   *bool
}

func newHystrixCircuit(minCalls, percent int) *hystrixCircuit {
	// hystrix keeps circuits by name for the life of the process, so a name
	// must not come back, as an address would after a collection.
	name := "breakwater-" + rand.Text()
	hystrix.ConfigureCommand(name, hystrix.CommandConfig{RequestVolumeThreshold: minCalls, ErrorPercentThreshold: percent})
	circuit, _, _ := hystrix.GetCircuit(name) // it has no error to give

	field := func(name string) reflect.Value {
		f := reflect.ValueOf(circuit).Elem().FieldByName(name)
		return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
	}
	metrics := field("metrics")
	metrics.Elem().FieldByName("Updates").Close()
	field("executorPool").Elem().FieldByName("Metrics").Elem().FieldByName("Updates").Close()
	return &hystrixCircuit{
		CircuitBreaker: circuit,
		counts: metrics.Interface().(interface {
			DefaultCollector() *collector.DefaultMetricCollector
		}).DefaultCollector(),
		mutex: field("mutex").Interface().(*sync.RWMutex),
		open:  field("open").Addr().Interface().(*bool),
	}
}

// add counts a call that has just ended.
func (h *hystrixCircuit) add(failed bool) {
	h.counts.NumRequests().Increment(1)
	if failed {
		h.counts.Errors().Increment(1)
	}
}

// addSuccesses counts n more calls in a second that has one already.
func (h *hystrixCircuit) addSuccesses(second int64, n int) {
	calls := h.counts.NumRequests()
	calls.Mutex.Lock()
	defer calls.Mutex.Unlock()
	if bucket := calls.Buckets[second]; bucket != nil {
		bucket.Value += float64(n)
	}
}

// close closes the circuit and empties its window.
func (h *hystrixCircuit) close() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	*h.open = false
	h.counts.Reset()
}
