package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/breakwater/breakwater/breaker"
)

// idleConnections is well above the default cap, so that a burst of loads reuses its connections.
const idleConnections = 1024

// grace is how long an unanswered request stays open after it timed out or its client left.
const grace = 3 * time.Second

// upstream is a reverse proxy that changes as little as it can.
type upstream struct {
	target    *url.URL
	transport *http.Transport
	proxy     httputil.ReverseProxy
}

func newUpstream(target *url.URL) *upstream {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.Proxy = nil               // not even if HTTP_PROXY is set
	transport.DisableCompression = true // the encoding is the client's choice
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = idleConnections, idleConnections

	u := &upstream{target: target, transport: transport}
	u.proxy = httputil.ReverseProxy{Transport: u, Rewrite: u.rewrite, ErrorHandler: badGateway}
	return u
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header()["Content-Type"] = nil // or net/http would guess one where the upstream gave none
	u.proxy.ServeHTTP(w, r)
}

// RoundTrip hangs up on an upstream that has yet to respond only a grace period
// after the request has ended. Most upstreams work on regardless: their slot
// should stay taken, and a write be invalidated after it is done.
func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, hangUp := context.WithCancel(context.WithoutCancel(r.Context()))
	answered := make(chan struct{})
	defer close(answered)
	context.AfterFunc(r.Context(), func() {
		select {
		case <-answered:
		case <-time.After(grace):
		}
		hangUp()
	})
	response, err := u.transport.RoundTrip(r.WithContext(ctx))
	if err == nil && r.Context().Err() != nil {
		response.Body.Close()
		return nil, r.Context().Err()
	}
	return response, err
}

func (u *upstream) Close() { u.transport.CloseIdleConnections() }

func (u *upstream) rewrite(r *httputil.ProxyRequest) {
	r.SetURL(u.target)
	r.SetXForwarded()
	r.Out.Host = r.In.Host

	// The request line goes on as it came. Left alone, net/http would drop the
	// query parameters that it cannot parse, and escape some paths anew.
	in, out := r.In.URL, r.Out.URL
	out.RawQuery = in.RawQuery
	switch {
	case in.Path == "*":
		out.Opaque = "*"
	case in.RawPath != "" && !strings.HasPrefix(in.RawPath, "//"): // which Opaque takes for a host
		out.Opaque = strings.TrimSuffix(u.target.EscapedPath(), "/") + in.RawPath
	}
}

func badGateway(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusBadGateway
	switch cause := context.Cause(r.Context()); {
	case errors.Is(cause, breaker.ErrTimeout):
		status = http.StatusGatewayTimeout
	case cause == nil: // otherwise the client has left
		slog.Warn("the upstream failed", "error", err)
	}
	http.Error(w, http.StatusText(status), status)
}
