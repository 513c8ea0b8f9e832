package tensor

import (
	"archive/zip"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/trestle-ml/trestle/pkg/status"
)

// ReadNPZ reads the named arrays that numpy.savez or numpy.savez_compressed wrote.
func ReadNPZ(r io.ReaderAt, size int64) (map[string]*Tensor, error) {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return nil, status.Invalidf("not a .npz file: %w", err)
	}
	tensors := map[string]*Tensor{}
	for _, file := range archive.File {
		name, isArray := strings.CutSuffix(file.Name, ".npy")
		if !isArray || strings.HasPrefix(name, "__MACOSX/") {
			continue
		}
		if tensors[name], err = readNPZEntry(file); err != nil {
			return nil, status.Invalidf("%q: %w", name, err)
		}
	}
	return tensors, nil
}

func readNPZEntry(file *zip.File) (*Tensor, error) {
	content, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	t, err := ReadNPY(content)
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(io.Discard, content) // the checksum is compared at the end
	return t, err
}

// WriteNPZ writes named arrays as numpy.savez does.
func WriteNPZ(w io.Writer, tensors map[string]*Tensor) error {
	archive := zip.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		entry, err := archive.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: zip.Store})
		if err == nil {
			err = WriteNPY(entry, tensors[name])
		}
		if err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	return archive.Close()
}
