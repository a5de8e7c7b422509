package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const callerHead = `package caller

import (
	"context"

	"github.com/sluice/sluice/pool"
)

const notInTheBuildCache uint64 = %d
`

// The compiler shares code among types of one shape, so each has another size.
const callerOfOneType = `
type item%[1]d struct{ fields [%[1]d]string }

func Run%[1]d(ctx context.Context) error {
	p, _ := pool.New(ctx, pool.Config{}, func(context.Context, item%[1]d) error { return nil })
	p.Submit(ctx, item%[1]d{})
	return p.Drain(ctx)
}
`

// BenchmarkRebuild is what a Pool of one more item type adds to compiling the package that makes it.
func BenchmarkRebuild(b *testing.B) {
	b.Run("per=type/by=sluice", func(b *testing.B) {
		const more = 3
		compile(b, 1) // which puts Sluice itself in the build cache
		var added time.Duration
		for b.Loop() {
			added += compile(b, 1+more) - compile(b, 1)
		}
		b.ReportMetric(float64(added)/float64(b.N*more), "ns/op")
	})
}

func compile(b *testing.B, types int) time.Duration {
	source := fmt.Appendf(nil, callerHead, rand.Uint64())
	for i := range types {
		source = fmt.Appendf(source, callerOfOneType, i+1)
	}
	file := filepath.Join(b.TempDir(), "caller.go")
	require.NoError(b, os.WriteFile(file, source, 0o600))
	start := time.Now()
	output, err := exec.Command("go", "build", file).CombinedOutput()
	require.NoError(b, err, "%s", output)
	return time.Since(start)
}
