package outbox

import (
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachChangeOfStateIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		s := newStatus("outbox", slog.New(slog.NewTextHandler(&log, nil)))
		pollFor := func(seconds, backlog int, err error) {
			for range seconds {
				time.Sleep(time.Second)
				s.setBacklog(backlog, time.Now())
				s.report(err)
			}
		}
		pollFor(20, 0, nil)
		pollFor(20, 7, nil)
		pollFor(20, 7, errors.New("broken"))
		if got := s.stats(); got.Lag != 40 || got.Backlog != 7 || got.Error != "broken" {
			t.Errorf("the stats are %+v", got)
		}
		pollFor(20, 0, nil)
		got := regexp.MustCompile(`behind|failing|recovered`).FindAllString(log.String(), -1)
		if !slices.Equal(got, []string{"behind", "failing", "recovered"}) {
			t.Errorf("the log is:\n%s", &log)
		}
	})
}
