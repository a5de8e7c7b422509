package memstore

import (
	"hash/maphash"
	"time"

	"github.com/sluice/sluice/internal/reserve"
)

// An id stands for the name of a count or a pause, whose text is never kept. All that belongs
// to one key is in one shard.
type id struct {
	hash  uint64
	shard uint16
	tag   uint16 // more of the hash; never 0
}

func (s *Store) keyID(key string) id {
	more := maphash.String(s.seeds[1], key)
	return id{hash: maphash.String(s.seeds[0], key), shard: uint16(more>>16) & uint16(len(s.shards)-1), tag: uint16(more) | 1<<15}
}

func (s *Store) nameID(key, name string) id {
	k := s.keyID(key)
	if name != "" {
		k.hash += maphash.String(s.seeds[0], name) * 3 // not symmetric in key and name
	}
	return k
}

func (s *Store) countID(l *reserve.Limit) id {
	k := s.nameID(l.Key, l.Name)
	if l.Zone != nil {
		k.hash += maphash.String(s.seeds[1], l.Zone.String())
	}
	return withPeriod(k, l.Algorithm, l.Rate.Per)
}

// withPeriod sets a window's count apart from the others of its name.
func withPeriod(k id, a reserve.Algorithm, per time.Duration) id {
	if a != reserve.TokenBucket {
		// An odd factor maps distinct periods to distinct, scattered hashes.
		k.hash += uint64(per) * 0x9e3779b97f4a7c15
		k.tag ^= uint16(a)
	}
	return k
}
