package quota_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/quota"
)

func BenchmarkDoGrantedAtOnce(b *testing.B) {
	q, err := quota.New(quota.Config{Limits: quota.MustParse("1000000000/s, 2000000000/min, 2000000000 tokens/s burst 2000000000")})
	require.NoError(b, err)
	defer q.Close()
	cost := tokens(1)
	for b.Loop() {
		if err := q.Do(bg, cost, nothing); err != nil {
			b.Fatal(err)
		}
	}
}
