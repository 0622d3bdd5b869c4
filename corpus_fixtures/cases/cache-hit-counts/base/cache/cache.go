// Package cache keeps rendered thumbnails in memory.
package cache

import "sync"

// Cache is safe for concurrent use.
type Cache struct {
	mu      sync.RWMutex
	entries map[string][]byte
}

func New() *Cache {
	return &Cache{entries: map[string][]byte{}}
}

func (c *Cache) Get(key string) ([]byte, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	image, ok := c.entries[key]
	return image, ok
}

func (c *Cache) Put(key string, image []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[key] = image
}
