package redistest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
)

const masterName = "primary"

// Sentinel is a master, its replica and one sentinel, which gives up on the
// master after a second of silence. Use it from the test's goroutine.
type Sentinel struct {
	tb              testing.TB
	master, replica *Server
	addr            string
	watcher         *redis.SentinelClient
}

// StartSentinel returns once the replica is in step and the sentinel knows it.
func StartSentinel(tb testing.TB) *Sentinel {
	tb.Helper()
	s := &Sentinel{tb: tb}
	s.master = Start(tb, "--repl-diskless-sync", "no")
	s.replica = Start(tb, "--replicaof", host, strconv.Itoa(s.master.port))
	s.Sync()

	dir := tb.TempDir()
	config := fmt.Sprintf(`sentinel monitor %[1]s %[2]s %[3]d 1
sentinel down-after-milliseconds %[1]s 1000
sentinel failover-timeout %[1]s 3000
`, masterName, host, s.master.port)
	if err := os.WriteFile(filepath.Join(dir, sentinelFile), []byte(config), 0o600); err != nil {
		tb.Fatal(err)
	}
	s.addr = start(tb, spec{program: "redis-server", dir: dir, sentinel: true}).Addr()
	s.watcher = redis.NewSentinelClient(&redis.Options{Addr: s.addr})
	tb.Cleanup(func() { _ = s.watcher.Close() })

	Eventually(tb, patience, "the sentinel to find the replica", func() bool {
		replicas := s.watcher.Replicas(context.Background(), masterName).Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})
	return s
}

// Client returns a new failover client with go-redis's default options, which
// is closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	options := &redis.FailoverOptions{MasterName: masterName, SentinelAddrs: []string{s.addr}}
	return closeAtCleanup(s.tb, redis.NewFailoverClient(options))
}

// Master returns the server that takes writes.
func (s *Sentinel) Master() *Server { return s.master }

// Replica returns the other server, which after [Sentinel.Failover] is the dead master.
func (s *Sentinel) Replica() *Server { return s.replica }

// Sync waits until the replica has every write that the master has taken.
func (s *Sentinel) Sync() {
	s.tb.Helper()
	target := s.master.offset("master_repl_offset")
	client := s.replica.Client()
	defer client.Close()
	Eventually(s.tb, patience, "the replica to catch up", func() bool {
		info := client.InfoMap(context.Background(), "replication")
		return info.Item("Replication", "master_link_status") == "up" &&
			s.replica.offset("slave_repl_offset") >= target
	})
}

// Detach lets the replica catch up and then stops its feed, so that a failover
// loses every later write. Fail over within ten seconds: after that the
// sentinel finds the replica too stale to promote.
func (s *Sentinel) Detach() {
	s.tb.Helper()
	s.Sync()
	// A replica that cannot log in keeps its role and its data.
	s.replica.do("CONFIG", "SET", "masterauth", "detached")
	s.master.do("CLIENT", "KILL", "TYPE", "replica")
}

// Failover kills the master and waits until the sentinel has promoted the
// replica. It works once.
func (s *Sentinel) Failover() {
	s.tb.Helper()
	s.master.Kill()
	promoted := []string{host, strconv.Itoa(s.replica.port)}
	Eventually(s.tb, patience, "the replica's promotion", func() bool {
		return slices.Equal(s.watcher.GetMasterAddrByName(context.Background(), masterName).Val(), promoted)
	})
	s.master, s.replica = s.replica, s.master
}

func (s *Server) offset(field string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.number("Replication", field)
}
