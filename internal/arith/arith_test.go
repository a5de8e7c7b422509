package arith_test

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// anySize returns a positive number of up to the given bits, each size as likely as another.
func anySize(rnd *rand.Rand, bits int) int64 { return 1 + rnd.Int64N(1<<(1+rnd.IntN(bits))-1) }

func anyRate(rnd *rand.Rand) sluice.Rate {
	return sluice.Rate{N: int(anySize(rnd, 30)), Per: time.Duration(anySize(rnd, 55))}
}

func worth(r sluice.Rate, d time.Duration) *big.Rat {
	x := big.NewRat(int64(r.N), int64(r.Per))
	return x.Mul(x, big.NewRat(int64(d), 1))
}

func level(b arith.Balance, r sluice.Rate) *big.Rat {
	x := big.NewRat(b.Part, int64(r.Per))
	return x.Add(x, big.NewRat(b.Tokens, 1))
}

func TestAdvanceAgreesWithFractions(t *testing.T) {
	rnd := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		r, ceiling := anyRate(rnd), anySize(rnd, 20)-1
		var b arith.Balance
		want := new(big.Rat)
		for range 30 {
			step, slack := time.Duration(anySize(rnd, 55)), time.Duration(anySize(rnd, 24)*rnd.Int64N(2))
			b.Advance(r, b.At+step, ceiling, slack)

			top := worth(r, slack)
			if top.Add(top, big.NewRat(ceiling, 1)); want.Add(want, worth(r, step)).Cmp(top) > 0 {
				want = top
			}
			require.Equal(t, want.String(), level(b, r).String(), "at %v", r)

			taken := anySize(rnd, 22)
			b.Tokens -= taken
			want.Sub(want, big.NewRat(taken, 1))
		}
	}
}

func TestDueIsTheFirstInstantWithTheTokens(t *testing.T) {
	rnd := rand.New(rand.NewPCG(2, 2))
	for range 20_000 {
		r, want := anyRate(rnd), anySize(rnd, 20)
		b := arith.Balance{Tokens: 1 - anySize(rnd, 20), Part: rnd.Int64N(int64(r.Per)), At: time.Duration(anySize(rnd, 50))}
		due := b.Due(r, want)

		before, at := b, b
		before.Advance(r, due-1, want, 0)
		at.Advance(r, due, want, 0)
		require.Less(t, before.Tokens, want)
		if due != arith.Never {
			require.Equal(t, want, at.Tokens)
		}
	}
}

func TestExtremesSaturate(t *testing.T) {
	b := arith.Balance{Tokens: -math.MaxInt64 / 2}
	assert.Equal(t, arith.Never, b.Due(sluice.Every(arith.Never), 0))
	assert.Equal(t, arith.Never, b.Due(sluice.PerSecond(0), 0))
	b.Advance(sluice.Rate{N: math.MaxInt, Per: 1}, arith.Never, 7, 0)
	assert.Equal(t, arith.Balance{Tokens: 7, At: arith.Never}, b)

	assert.Equal(t, arith.Never, arith.Add(arith.Never-1, 2))
	sum := arith.Never
	assert.Equal(t, time.Duration(4), arith.Total(sum+5))
	assert.True(t, arith.Faster(sluice.Rate{N: math.MaxInt, Per: arith.Never - 1}, sluice.Rate{N: math.MaxInt, Per: arith.Never}))
	assert.False(t, arith.Faster(sluice.PerMinute(60), sluice.PerSecond(1)))
}

func TestCeilingFarAboveTheBalanceDoesNotOverflow(t *testing.T) {
	fastest := sluice.Rate{N: math.MaxInt32, Per: 1}
	for _, slack := range []time.Duration{0, 1, arith.Never} {
		b := arith.Balance{Tokens: -math.MaxInt64}
		b.Advance(fastest, 1, math.MaxInt64, slack)
		assert.Equal(t, arith.Balance{Tokens: math.MaxInt32 - math.MaxInt64, At: 1}, b)

		b = arith.Balance{Tokens: 5}
		b.Advance(fastest, time.Hour, math.MaxInt64, slack)
		assert.Equal(t, arith.Balance{Tokens: math.MaxInt64, At: time.Hour}, b)
	}
}

func TestRescaleFromAnUnsetRateMakesNoProgress(t *testing.T) {
	var b arith.Balance
	b.Rescale(sluice.Rate{}, sluice.PerSecond(1))
	assert.Zero(t, b)
}

func TestTimeThatStepsBackEarnsNothing(t *testing.T) {
	b := arith.Balance{At: time.Minute}
	b.Advance(sluice.PerSecond(1), time.Second, 100, 0)
	assert.Equal(t, arith.Balance{At: time.Minute}, b)
}

func TestChangeKeepsProgressTowardTheNextToken(t *testing.T) {
	var b arith.Balance
	b.Change(sluice.PerMinute(1), sluice.PerSecond(1), 45*time.Second, 1)
	assert.Equal(t, 45250*time.Millisecond, b.Due(sluice.PerSecond(1), 1))
}
