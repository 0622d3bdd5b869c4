// Package store holds values in memory.
package store

import (
	"errors"
	"sync"
	"time"
)

const MaxValueSize = 1 << 20

var ErrTooLarge = errors.New("value is too large")

type item struct {
	value   []byte
	expires time.Time // zero means never
}

// Store is safe for concurrent use.
type Store struct {
	mu    sync.RWMutex
	items map[string]item
}

func New() *Store {
	return &Store{items: map[string]item{}}
}

// Set stores a copy of value. With a ttl of zero it never expires.
func (s *Store) Set(key string, value []byte, ttl time.Duration) error {
	if len(value) > MaxValueSize {
		return ErrTooLarge
	}
	it := item{value: append([]byte(nil), value...)}
	if ttl > 0 {
		it.expires = time.Now().Add(ttl)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items[key] = it
	return nil
}

func (s *Store) Get(key string) ([]byte, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	it, ok := s.items[key]
	if !ok || (!it.expires.IsZero() && time.Now().After(it.expires)) {
		return nil, false
	}
	return append([]byte(nil), it.value...), true
}
