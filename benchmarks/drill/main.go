// Command drill puts Breakwater and its peers through failures, over real HTTP, a
// real Redis, and SQLite or PostgreSQL, and reports what reached the database and
// what clients saw. It needs redis-server on PATH, and PostgreSQL's server programs.
//
//	go run ./benchmarks/drill [-scenario NAME] [-json] [-svg FILE] [-scale F]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
)

type options struct {
	scenarios []scenario
	scale     scale
	json      bool
	svg       string
}

func main() {
	opts, err := parse(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "drill:", err)
		os.Exit(2)
	}
	quietLibraries()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, opts, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "drill:", err)
		os.Exit(1)
	}
}

func parse(args []string) (opts options, err error) {
	flags := flag.NewFlagSet("drill", flag.ExitOnError)
	name := flags.String("scenario", "", "run only this one of "+scenarioNames())
	factor := flags.Float64("scale", 1, "shrink the rate, the products and the time to this `fraction`, for a smoke run")
	flags.BoolVar(&opts.json, "json", false, "print a JSON array instead of the table")
	flags.StringVar(&opts.svg, "svg", "drill.svg", "write the chart to this `file`; empty: no chart")
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	if flags.NArg() > 0 {
		return opts, fmt.Errorf("unexpected argument %q: choose a scenario with -scenario", flags.Arg(0))
	}
	if opts.scale = scale(*factor); !(opts.scale >= minScale && opts.scale <= 1) {
		return opts, fmt.Errorf("-scale is %v: give a fraction from %v to 1", *factor, minScale)
	}
	if _, err := os.Stat(filepath.Dir(opts.svg)); err != nil {
		return opts, fmt.Errorf("-svg: %w", err)
	}
	opts.scenarios, err = chooseScenarios(*name)
	return opts, err
}

func run(ctx context.Context, opts options, stdout, progress io.Writer) error {
	dir, err := os.MkdirTemp("", "breakwater-drill-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := openDatabase(ctx, dir, opts.scale.count(rows))
	if err != nil {
		return err
	}
	defer db.Close()

	var pg *postgres
	if slices.ContainsFunc(opts.scenarios, func(sc scenario) bool { return sc.postgres != nil }) {
		if pg, err = startPostgres(ctx, db.rows); err != nil {
			return err
		}
		defer pg.Close()
	}

	var reports []report
	for _, sc := range opts.scenarios {
		r := report{scenario: opts.scale.apply(sc)}
		if sc.systems == nil {
			sc.systems = systems
		}
		for _, sys := range sc.systems {
			t := trial{scenario: r.scenario, system: sys, db: db, postgres: pg, dir: dir, progress: progress}
			rec, err := t.run(ctx)
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
			if err != nil {
				return fmt.Errorf("%s on %s: %w", sc.name, sys.name, err)
			}
			r.results = append(r.results, summarize(sys.name, rec))
		}
		reports = append(reports, r)
	}

	if opts.json {
		err = writeJSON(stdout, reports)
	} else {
		err = writeTable(stdout, reports, opts.scale)
	}
	// The chart has one legend, of the usual three systems.
	reports = slices.DeleteFunc(reports, func(r report) bool { return r.scenario.systems != nil })
	if err != nil || opts.svg == "" || len(reports) == 0 {
		return err
	}
	fmt.Fprintln(progress, "writing", opts.svg)
	return os.WriteFile(opts.svg, chart(reports), 0o644)
}
