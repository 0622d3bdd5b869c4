package mirror

import (
	"context"
	"errors"
)

// ErrNoMirror means that no mirror is healthy.
var ErrNoMirror = errors.New("no healthy mirror")

// Pick returns the base URL of a healthy mirror.
func Pick(ctx context.Context, mirrors []string) (string, error) {
	for _, url := range mirrors {
		if probe(ctx, url) == nil {
			return url, nil
		}
	}
	return "", ErrNoMirror
}
