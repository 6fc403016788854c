// Goroutines that time their own waits. `goroutines SECONDS [IDLE_GOROUTINES]` prints `spent FUNCTION NANOSECONDS`.
package main

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"time"
)

type cache struct {
	entries map[int]int
	lock    sync.RWMutex
}

var (
	ledger  sync.Mutex
	jobs    = make(chan int)
	garbage [][]*int
)

func post() {
	ledger.Lock() // The contended line
	time.Sleep(10 * time.Millisecond)
	ledger.Unlock()
}

//go:noinline
func (c *cache) refresh() {
	c.lock.Lock()
	time.Sleep(60 * time.Millisecond)
	c.lock.Unlock()
	time.Sleep(time.Millisecond)
}

//go:noinline
func (c *cache) read() {
	c.lock.RLock()
	c.lock.RUnlock()
}

func backend() { time.Sleep(90 * time.Millisecond) }

func timer() { <-time.After(30 * time.Millisecond) }

func idleWorker() {
	for range jobs {
	}
}

func acceptLoop(listener net.Listener) {
	for {
		listener.Accept()
	}
}

func allocate(end time.Time) {
	garbage = make([][]*int, 4096)
	for i := 0; time.Now().Before(end); i++ {
		row := make([]*int, 256)
		for j := range row {
			row[j] = new(int)
		}
		garbage[i%len(garbage)] = row
	}
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	end := time.Now().Add(time.Duration(seconds * float64(time.Second)))
	idle := 0
	if len(os.Args) > 2 && os.Args[2] == "allocate" {
		allocate(end)
		return
	} else if len(os.Args) > 2 {
		idle, _ = strconv.Atoi(os.Args[2])
	}
	for i := 0; i < 20+idle; i++ {
		go idleWorker()
	}
	if listener, err := net.Listen("tcp", "127.0.0.1:0"); err == nil {
		go acceptLoop(listener)
	}

	var done sync.WaitGroup
	var results sync.Mutex
	repeat := func(goroutines int, steps map[string]func()) {
		for i := 0; i < goroutines; i++ {
			done.Add(1)
			go func() {
				defer done.Done()
				spent := map[string]time.Duration{}
				for time.Now().Before(end) {
					for name, step := range steps {
						start := time.Now()
						step()
						spent[name] += time.Since(start)
					}
				}
				results.Lock()
				defer results.Unlock()
				for name, duration := range spent {
					fmt.Println("spent", name, duration.Nanoseconds())
				}
			}()
		}
	}
	shared := &cache{entries: map[int]int{}}
	repeat(12, map[string]func(){"main.post": post})
	repeat(4, map[string]func(){"main.backend": backend, "main.timer": timer})
	repeat(2, map[string]func(){"main.(*cache).refresh": shared.refresh})
	repeat(1, map[string]func(){"main.(*cache).read": func() { time.Sleep(time.Microsecond); shared.read() }})
	fmt.Println("ready")
	done.Wait()
}
