package main

import (
	"bufio"
	"bytes"
	"errors"
	"net"
	"strconv"
	"sync"
	"time"
)

// A reply is what the drill needs to know of an HTTP response.
type reply struct {
	status     int // zero if there was no response in time
	hit, stale bool
	product    int   // the id in the body
	loaded     int64 // when the origin read it, in Unix microseconds
}

// pool holds the idle keep-alive connections to one instance. net/http's client
// would take two goroutines a connection, and much of the CPU being measured.
type pool struct {
	addr   string
	header string // more lines, each ending in CRLF

	mu   sync.Mutex // guards idle
	idle []*conn
}

type conn struct {
	*net.TCPConn
	in  *bufio.Reader
	out []byte
}

// get asks for one product.
func (p *pool) get(id int, deadline time.Time) (reply, error) {
	c, err := p.take(deadline)
	if err != nil {
		return reply{}, err
	}
	r, err := c.get(id, p.header, deadline)
	if err != nil {
		c.drop()
		return reply{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, c)
	return r, nil
}

func (p *pool) take(deadline time.Time) (*conn, error) {
	if c := p.pop(); c != nil {
		return c, nil
	}
	c, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", p.addr)
	if err != nil {
		return nil, err
	}
	return &conn{TCPConn: c.(*net.TCPConn), in: bufio.NewReaderSize(c, 2048)}, nil
}

func (p *pool) pop() (c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.idle); n > 0 {
		c, p.idle = p.idle[n-1], p.idle[:n-1]
	}
	return c
}

func (p *pool) close() {
	for c := p.pop(); c != nil; c = p.pop() {
		c.drop()
	}
}

// drop resets the connection, since thousands in TIME_WAIT would use up the ports.
func (c *conn) drop() {
	_ = c.SetLinger(0)
	_ = c.Close()
}

func (c *conn) get(id int, header string, deadline time.Time) (reply, error) {
	if err := c.SetDeadline(deadline); err != nil {
		return reply{}, err
	}
	c.out = strconv.AppendInt(append(c.out[:0], "GET /products/"...), int64(id), 10)
	c.out = append(append(append(c.out, " HTTP/1.1\r\nHost: shop.test\r\n"...), header...), "\r\n"...)
	if _, err := c.Write(c.out); err != nil {
		return reply{}, err
	}
	return readReply(c.in)
}

// readReply reads a response as net/http writes a small one: with canonical
// header names and a Content-Length. It does not allocate.
func readReply(in *bufio.Reader) (r reply, err error) {
	line, err := in.ReadSlice('\n')
	if err != nil {
		return r, err
	}
	r.status = int(numberAfter(line, "HTTP/1.1 "))
	length := -1
	for len(line) > len("\r\n") {
		if line, err = in.ReadSlice('\n'); err != nil {
			return r, err
		}
		switch {
		case bytes.HasPrefix(line, []byte("Content-Length: ")):
			length = int(numberAfter(line, ": "))
		case bytes.HasPrefix(line, []byte("Cache-Status: ")):
			r.hit, r.stale = bytes.Contains(line, []byte("; hit")), bytes.Contains(line, []byte("stale"))
		}
	}
	if length < 0 {
		return r, errors.New("the answer has no Content-Length")
	}
	head, err := in.Peek(min(length, 64))
	if err != nil {
		return r, err
	}
	r.product, r.loaded = int(numberAfter(head, `"id":`)), numberAfter(head, `"loaded":`)
	_, err = in.Discard(length)
	return r, err
}

// numberAfter returns the number that follows label in text, or zero.
func numberAfter(text []byte, label string) (n int64) {
	_, digits, _ := bytes.Cut(text, []byte(label))
	for _, d := range digits {
		if d < '0' || d > '9' {
			break
		}
		n = n*10 + int64(d-'0')
	}
	return n
}
