// 10,000 goroutines: most idle, and a hundred keep every core busy with a fixed amount of work between their waits.
package main

import (
	"crypto/sha256"
	"runtime"
	"sync"
	"time"
)

func main() {
	never := make(chan int)
	for i := 0; i < 9900; i++ {
		go func() { <-never }()
	}
	var done sync.WaitGroup
	for i := 0; i < 100; i++ {
		done.Add(1)
		go func() {
			defer done.Done()
			block := make([]byte, 64<<10)
			for round := 0; round < 100*runtime.NumCPU(); round++ {
				sum := sha256.Sum256(block)
				copy(block, sum[:])
				time.Sleep(time.Millisecond)
			}
		}()
	}
	done.Wait()
}
