package main

import (
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/trestle-ml/trestle/pkg/client"
)

const (
	// progressDelay keeps a quick load from flashing a bar.
	progressDelay    = 300 * time.Millisecond
	progressInterval = 100 * time.Millisecond
)

// progressBar shows a long load on a terminal. It draws on a clock, since some stages report nothing while they work.
type progressBar struct {
	mu     sync.Mutex
	latest client.Progress
	stop   chan struct{}
	drawn  sync.WaitGroup
}

func newProgressBar() *progressBar {
	p := &progressBar{latest: client.Progress{State: client.Uploading}, stop: make(chan struct{})}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		p.drawn.Go(p.draw)
	}
	return p
}

func (p *progressBar) update(progress client.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest = progress
}

func (p *progressBar) clear() {
	close(p.stop)
	p.drawn.Wait()
}

// draw ignores the terminal's errors, which are no reason to stop a load.
func (p *progressBar) draw() {
	var bar *progressbar.ProgressBar
	var shown client.State
	erase := func() {
		if bar != nil {
			_ = bar.Clear()
		}
	}
	defer erase()
	for wait := progressDelay; ; wait = progressInterval {
		select {
		case <-p.stop:
			return
		case <-time.After(wait):
		}
		p.mu.Lock()
		progress := p.latest
		p.mu.Unlock()
		if progress.State != shown {
			erase()
			bar, shown = barFor(progress), progress.State
		}
		_ = bar.Set64(progress.Done)
	}
}

func barFor(progress client.Progress) *progressbar.ProgressBar {
	total := progress.Total
	if total == 0 {
		total = -1 // a spinner
	}
	return progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetDescription(string(progress.State)),
		progressbar.OptionShowBytes(progress.State == client.Uploading),
		progressbar.OptionSetWidth(30),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionClearOnFinish(),
	)
}
