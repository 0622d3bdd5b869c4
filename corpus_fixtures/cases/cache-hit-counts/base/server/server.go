package server

import (
	"net/http"

	"example.com/thumbs/cache"
)

// Thumbnails serves images that have already been rendered.
func Thumbnails(c *cache.Cache) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		image, ok := c.Get(r.URL.Path)
		if !ok {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "image/webp")
		w.Write(image)
	}
}
