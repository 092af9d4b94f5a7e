package main

import (
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gin-gonic/gin"
)

// origin is the application's own code, which every system protects. It counts
// a call on arrival, before any wait for the pool.
type origin struct {
	mu      sync.Mutex // guards the rest
	expires time.Time  // if not zero, when the responses given now stop being fresh
	start   time.Time  // zero during set-up, when calls are neither delayed nor counted
	running int
	log     originLog
}

// originLog is what the origin saw during the load.
type originLog struct {
	calls       []time.Duration // in order
	missing     int             // calls for ids that do not exist
	peakRunning int
	refused     int // connections
}

// expireAt makes every response until the load starts expire at t.
func (o *origin) expireAt(t time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.expires = t
}

func (o *origin) expiry() time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.expires
}

// begin ends the set-up.
func (o *origin) begin(start time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.start, o.expires = start, time.Time{}
}

func (o *origin) seen() originLog {
	o.mu.Lock()
	defer o.mu.Unlock()
	log := o.log
	log.calls = slices.Clone(log.calls)
	return log
}

// enter records a call and returns the delay to add to its query.
func (o *origin) enter(id int) time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running++
	if o.start.IsZero() {
		return 0
	}
	o.log.calls = append(o.log.calls, time.Since(o.start))
	o.log.peakRunning = max(o.log.peakRunning, o.running)
	if id >= firstMissing {
		o.log.missing++
	}
	return queryDelay
}

func (o *origin) leave(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running--; isRefusedConnection(err) {
		o.log.refused++
	}
}

// query returns the response for a request's product. The body begins with the id
// and the time of the load, for the client to check.
func (in *instance) query(c *gin.Context) (status int, body []byte) {
	id, err := strconv.Atoi(c.Param("id"))
	if err != nil {
		return http.StatusBadRequest, []byte(`{"error":"bad id"}`)
	}
	description, err := in.db.describe(c.Request.Context(), id, in.origin.enter(id))
	in.origin.leave(err)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return http.StatusNotFound, []byte(`{"error":"no such product"}`)
	case err != nil:
		return http.StatusInternalServerError, []byte(`{"error":"database"}`)
	}
	return http.StatusOK, fmt.Appendf(nil, `{"id":%d,"loaded":%d,"description":"%s"}`, id, time.Now().UnixMicro(), description)
}

// lifetime is what a cache that ignores a response's headers should give it.
func (in *instance) lifetime(c *gin.Context) time.Duration {
	if t := in.origin.expiry(); !t.IsZero() {
		return max(time.Until(t), time.Millisecond)
	}
	if in.scenario.hotKeyExpires && c.Param("id") == "1" {
		return time.Second
	}
	return in.scenario.ttl
}

func (in *instance) show(c *gin.Context) {
	status, body := in.query(c)
	if in.scenario.hotKeyExpires && c.Param("id") == "1" {
		c.Header("Cache-Control", "max-age=1")
	}
	if t := in.origin.expiry(); !t.IsZero() {
		c.Header("Expires", t.UTC().Format(http.TimeFormat))
	}
	c.Data(status, "application/json", body)
}
