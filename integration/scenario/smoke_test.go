package scenario

import (
	"net/http"
	"testing"
	"time"
)

func TestMissThenHitThenWrite(t *testing.T) {
	scenario := func(_ *testing.T, a *app) {
		o := a.mount(route{policy: cached(time.Minute), outer: []layer{recoveryLayer(), corsLayer("https://a.example"), gzipLayer()}})
		a.get("/items/1").want(200, "v1").wantCache("stored")
		a.get("/items/1").want(200, "v1").wantCache("hit")
		a.send(http.MethodPut, "/items/1", "new").want(200, "v2").wantCache("fwd=method")
		a.get("/items/1").want(200, "v3").wantCache("stored")
		o.wantRuns(3)
	}
	t.Run("bubble", func(t *testing.T) { inBubble(t, scenario) })
	t.Run("process", func(t *testing.T) { inProcess(t, scenario) })
	t.Run("wire", func(t *testing.T) { overWire(t, scenario) })
}
