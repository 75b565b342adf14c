package terminal

import (
	"os"
	"time"

	"golang.org/x/term"
)

// NewProgressReporter returns a function that prints label and the percentage of completed entries to standard
// error. On a terminal it rewrites one line; otherwise it prints a line every ten seconds.
func NewProgressReporter(label string) func(completedCount, totalCount int64) {
	printer := Printer{Writer: os.Stderr}
	interval := 10 * time.Second
	lineEnding := "\n"
	if term.IsTerminal(int(os.Stderr.Fd())) {
		interval = time.Second / 4
		lineEnding = "\r"
	}
	lastPrintTime := time.Now()
	hasPrinted := false
	return func(completedCount, totalCount int64) {
		if completedCount == totalCount && hasPrinted {
			lineEnding = "\n"
		} else if time.Since(lastPrintTime) < interval || completedCount == totalCount {
			return
		}
		lastPrintTime = time.Now()
		hasPrinted = true
		printer.Promptf("%s: %s%% of %s"+lineEnding, label, 100*completedCount/totalCount, FormatCount(int(totalCount), "entry", "entries"))
	}
}
