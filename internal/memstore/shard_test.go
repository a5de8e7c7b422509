package memstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestShardTimeNeverGoesBack(t *testing.T) {
	var sh shard
	for _, read := range []time.Duration{time.Minute, time.Second} {
		assert.Equal(t, time.Minute, sh.lock(read))
		sh.mu.Unlock()
	}
}
