package scenario

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/breakwater/breakwater/breaker"
	"github.com/breakwater/breakwater/middleware"
)

// eventsAround sends an event, waits, and sends another that says whether its context has ended.
func eventsAround(contentType string, wait func()) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType)
		fmt.Fprintln(w, "first")
		http.NewResponseController(w).Flush()
		wait()
		fmt.Fprintln(w, "last", r.Context().Err())
	}
}

func TestStreamOutlastsTheTimeoutAndHoldsNoSlot(t *testing.T) {
	inBubble(t, func(t *testing.T, a *app) {
		b := a.breaker(slots(1))
		o := a.mount(route{policy: behind(b), handler: eventsAround("text/event-stream; charset=utf-8", func() { time.Sleep(time.Minute) })})
		for _, method := range []string{http.MethodGet, http.MethodGet, http.MethodPost} {
			streams := a.crowd(3, func(int) *http.Request { return a.request(method, "/items/1", "") })
			synctest.Wait()
			wantIdle(t, b)
			for _, got := range streams() {
				got.want(200, "first\nlast <nil>\n")
			}
		}
		o.wantRuns(9)
	})
}

func TestStreamReachesTheClientAtOnce(t *testing.T) {
	overWire(t, func(t *testing.T, a *app) {
		next := make(chan struct{})
		defer close(next)
		cases := []struct {
			path, contentType string
			policy            middleware.Policy
		}{
			{"/events", "text/event-stream", cached(time.Hour)},
			{"/lines", "application/x-ndjson", cached(time.Hour)},
			{"/flushed", "text/plain", middleware.Policy{Breaker: a.breaker(breaker.Config{Timeout: hang})}},
		}
		for _, c := range cases {
			a.mount(route{path: c.path, policy: c.policy, handler: eventsAround(c.contentType, func() { <-next })})
		}
		for _, c := range cases {
			response, err := a.client.Do(a.request(http.MethodGet, c.path, ""))
			if err != nil {
				t.Fatal(err)
			}
			body := bufio.NewReader(response.Body)
			first, _ := body.ReadString('\n')
			next <- struct{}{}
			last, err := io.ReadAll(body)
			if response.Body.Close(); first != "first\n" || string(last) != "last <nil>\n" || err != nil {
				t.Errorf("%s: got %q, then %q and %v", c.path, first, last, err)
			}
		}
	})
}

func TestStreamEndsWhenItsClientLeaves(t *testing.T) {
	inBubble(t, func(t *testing.T, a *app) {
		o := a.mount(route{policy: cached(time.Hour), handler: func(w http.ResponseWriter, r *http.Request) {
			eventsAround("text/event-stream", func() { <-r.Context().Done() })(w, r)
		}})
		ctx, leave := context.WithTimeout(t.Context(), time.Minute)
		defer leave()
		a.router.ServeHTTP(httptest.NewRecorder(), a.request(http.MethodGet, "/items/1", "").WithContext(ctx))
		if o.running() != 0 {
			t.Error("the handler is still running")
		}
	})
}

func TestWebSocketEchoesWithoutHoldingASlot(t *testing.T) {
	overHTTP1(t, func(t *testing.T, a *app) {
		b := a.breaker(breaker.Config{MaxConcurrent: 1, Timeout: hang, QueueTimeout: hang})
		o := a.mount(route{policy: behind(b), handler: func(w http.ResponseWriter, r *http.Request) {
			conn, err := websocket.Accept(w, r, nil)
			if err != nil {
				t.Error(err)
				return
			}
			defer func() { _ = conn.CloseNow() }()
			for err == nil {
				var message []byte
				if _, message, err = conn.Read(r.Context()); err == nil {
					err = conn.Write(r.Context(), websocket.MessageText, message)
				}
			}
		}})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		for _, word := range []string{"one", "two"} { // the first stays open
			conn, _, err := websocket.Dial(ctx, a.server.URL+"/items/1", nil)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = conn.CloseNow() }()
			if err := conn.Write(ctx, websocket.MessageText, []byte(word)); err != nil {
				t.Fatal(err)
			}
			if _, echo, err := conn.Read(ctx); string(echo) != word {
				t.Errorf("sent %q, got %q and %v", word, echo, err)
			}
		}
		o.wantRuns(2)
		wantIdle(t, b)
	})
}
