package filelimit_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/filelimit"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/quota"
)

func TestQuotaContract(t *testing.T) {
	quotatest.Run(t, quotatest.Subject{New: func(t *testing.T) func() sluice.Store {
		path := newPath(t)
		return func() sluice.Store { return open(t, path) }
	}})
}

func TestAKeyLimiterWaitsForWhatAnEarlierRunUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, start := newPath(t), time.Now()
		for range 3 {
			limiter, err := sluice.ForKey(open(t, path), "k", sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerMinute(1), Burst: 1})
			require.NoError(t, err)
			require.NoError(t, limiter.Wait(context.Background()))
		}
		assert.InDelta(t, 2*time.Minute, time.Since(start), float64(10*time.Millisecond))
	})
}

func TestADamagedFileFailsAWaitingQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		q, err := quota.New(quota.Config{Limits: quota.MustParse("1/hour"), Store: open(t, path), Key: "api"})
		require.NoError(t, err)
		defer q.Close()
		require.NoError(t, q.Wait(context.Background()))
		time.AfterFunc(time.Minute+time.Second/2, func() { assert.NoError(t, os.WriteFile(path, []byte("oops"), 0o600)) })
		start := time.Now()
		require.ErrorContains(t, q.Wait(context.Background()), "limits: ")
		assert.Less(t, time.Since(start), time.Minute+2*time.Second, "when it next asks")
	})
}

// batch is how many calls the job makes at once. One at a time, the test would wait for the disk 10,000 times.
const batch = 5

// vendor allows 200 calls a day and 5,000 a month, by the date in its zone.
type vendor struct {
	zone     *time.Location
	used     map[string]int
	refusals int
}

func (v *vendor) periods() (day, month string) {
	now := time.Now().In(v.zone)
	return now.Format("2006-01-02"), now.Format("2006-01")
}

func (v *vendor) spent() bool {
	day, month := v.periods()
	return v.used[day] >= 200 || v.used[month] >= 5000
}

func (v *vendor) call(context.Context) error {
	time.Sleep(50 * time.Millisecond)
	if v.spent() {
		v.refusals++
		return errors.New("quota exceeded")
	}
	day, month := v.periods()
	v.used[day] += batch
	v.used[month] += batch
	return nil
}

// cronJob is one run of a program that has 150 calls to make, and knows nothing of earlier runs.
func cronJob(path string, call func(context.Context) error) error {
	store, err := filelimit.Open(path)
	if err != nil {
		return err
	}
	defer store.Close()
	limits := quota.MustParse("200/day America/Los_Angeles, 5,000/month America/Los_Angeles")
	q, err := quota.New(quota.Config{Limits: limits, Store: store, Key: "vendor", MaxWait: time.Minute})
	if err != nil {
		return err
	}
	defer q.Close()
	for range 150 / batch {
		if err := q.Do(context.Background(), quota.Cost{quota.Calls: batch}, call); err != nil {
			return err
		}
	}
	return nil
}

func TestACronJobUsesAllOfADayAndAMonthOverAChangeOfClocks(t *testing.T) {
	t.Parallel()
	zone, err := time.LoadLocation("America/Los_Angeles")
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		path, v := newPath(t), &vendor{zone: zone, used: map[string]int{}}
		// One run a day is at 07:30 UTC. That is 23:30 until the clocks go forward on 14 March, and then 00:30.
		first, end := time.Date(2027, time.March, 1, 13, 30, 0, 0, time.UTC), time.Date(2027, time.May, 1, 0, 0, 0, 0, zone)
		for run := first; run.Before(end); run = run.Add(6 * time.Hour) {
			time.Sleep(time.Until(run))
			nothingLeft := v.spent()
			if err := cronJob(path, v.call); err != nil {
				require.ErrorIs(t, err, sluice.ErrDropped, run)
				require.True(t, v.spent(), "the run at %v left with quota unused", run)
			}
			if nothingLeft {
				require.Zero(t, time.Since(run), run)
			}
		}
		assert.Zero(t, v.refusals)
		for _, period := range []string{"2027-03-13", "2027-03-14", "2027-03-15", "2027-04-01"} {
			assert.Equal(t, 200, v.used[period], period)
		}
		assert.Equal(t, []int{5000, 5000}, []int{v.used["2027-03"], v.used["2027-04"]})
	})
}
