package serve

import (
	"flag"
	"strings"
	"testing"
)

func parse(args ...string) (Flags, error) {
	return Parse(flag.NewFlagSet("", flag.ContinueOnError), args, "10-S")
}

func TestWrongFlagsAreNamed(t *testing.T) {
	t.Setenv(TokenVariable, "")
	for args, want := range map[string]string{
		"-framework chi":     "http, gin, echo, echo4",
		"-admin 127.0.0.1:0": TokenVariable,
		"-redis 6379":        "-redis",
		"-redis redis://user:hunter2@127.0.0.1:port": "-redis",
		"gin": `"gin"`,
	} {
		_, err := parse(strings.Fields(args)...)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want an error with %q and no password", args, err, want)
		}
	}
}

func TestRedisIsAnAddressOrAURL(t *testing.T) {
	for _, address := range []string{"127.0.0.1:7000", "redis://127.0.0.1:7000/0"} {
		if f, err := parse("-redis", address); err != nil || f.Redis.Addr != "127.0.0.1:7000" {
			t.Errorf("%s: got %+v, %v", address, f.Redis, err)
		}
	}
	if f, err := parse("-redis", ""); err != nil || f.Redis != nil {
		t.Errorf("an empty address gave %+v, %v; want no Redis", f.Redis, err)
	}
}
