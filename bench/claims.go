package main

import (
	"bufio"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/parmana/parmana/jsonvalue"
	"github.com/parmana/parmana/wire"
)

const action = "expense:reimburse"

// newClaim returns an expense claim that the policy can approve, with a random ID, amount and employee, and a memo of memoBytes bytes.
func newClaim(memoBytes int) *wire.Request {
	const memoText = "Taxi to a client visit. "
	id := "C-" + rand.Text()[:12]
	return &wire.Request{
		Action: action, Target: "claims/" + id,
		Parameters: jsonvalue.Object(
			jsonvalue.NewMember("claimId", jsonvalue.String(id)),
			jsonvalue.NewMember("amount", jsonvalue.NewInteger(1+mathrand.IntN(25000)).Value()),
			jsonvalue.NewMember("currency", jsonvalue.String("INR")),
			jsonvalue.NewMember("employeeId", jsonvalue.String("E-"+strconv.Itoa(mathrand.IntN(100_000)))),
			jsonvalue.NewMember("memo", jsonvalue.String(strings.Repeat(memoText, memoBytes/len(memoText)+1)[:memoBytes]))),
		Signals: jsonvalue.Object(jsonvalue.NewMember("receiptAttached", jsonvalue.Bool(true))),
	}
}

const defaultMemoBytes = 22

// writeLines writes lineCount lines to path, calling generateLine concurrently on every core.
func writeLines(path string, lineCount int, generateLine func() ([]byte, error)) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	writer := bufio.NewWriter(file)
	var mutex sync.Mutex
	err = runConcurrently(runtime.NumCPU(), func() error {
		for range lineCount / runtime.NumCPU() {
			line, err := generateLine()
			if err != nil {
				return err
			}
			mutex.Lock()
			_, err = writer.Write(append(line, '\n'))
			mutex.Unlock()
			if err != nil {
				return err
			}
		}
		return nil
	})
	// Sync now, so that the kernel does not write the file back during a measurement.
	return errors.Join(err, writer.Flush(), file.Sync(), file.Close())
}

func runConcurrently(workerCount int, work func() error) error {
	workerErrors := make([]error, workerCount)
	var group sync.WaitGroup
	for i := range workerErrors {
		group.Go(func() { workerErrors[i] = work() })
	}
	group.Wait()
	for _, err := range workerErrors {
		if err != nil {
			return err
		}
	}
	return nil
}
