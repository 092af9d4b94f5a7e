package middleware

import "github.com/breakwater/breakwater/breaker"

// smallBody is what any request or answer may keep in a buffer, however much
// slow clients hold. It is about what a connection costs anyway.
const smallBody = 16 << 10

// bodyBuffer keeps the bodies being read within Config.Memory, but for small ones.
type bodyBuffer request

func (q *bodyBuffer) Write(p []byte) (int, error) {
	g := q.p.guard
	q.content = append(q.content, p...)
	if g.buffered.Add(int64(len(p))) > int64(g.config.Memory) && len(q.content) > smallBody {
		return 0, breaker.ErrBusy
	}
	return len(p), nil
}

// maxBody is how much of an answer is buffered before it passes through: little
// while slow readers hold Config.Memory's worth.
func (p *Pipeline) maxBody() int {
	limit := defaultMaxBody
	if p.cache != nil {
		limit = p.cache.MaxBody
	}
	if g := p.guard; g.sending.Load() >= int64(g.config.Memory) {
		return min(limit, smallBody)
	}
	return limit
}

// holding counts a buffered answer until the request ends.
func (q *request) holding(body []byte) {
	q.sending += len(body)
	q.p.guard.sending.Add(int64(len(body)))
}
