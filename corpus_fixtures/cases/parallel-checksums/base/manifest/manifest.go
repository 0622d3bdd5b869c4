// Package manifest lists the files of a release with their checksums.
package manifest

type Entry struct {
	Path string
	Sum  string
}

// Build returns one entry for each path, in the order given.
func Build(paths []string) ([]Entry, error) {
	var entries []Entry
	for _, path := range paths {
		sum, err := hashFile(path)
		if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{path, sum})
	}
	return entries, nil
}
