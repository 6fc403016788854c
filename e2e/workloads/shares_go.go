// Two goroutines, each on a thread of its own so that it can time itself.
package main

import (
	"fmt"
	"runtime"
	"syscall"
	"unsafe"
)

var sink uint64

func threadNs() int64 {
	const clockThreadCPUTime = 3
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clockThreadCPUTime, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano()
}

//go:noinline
func spend(name string, ms int64) {
	runtime.LockOSThread()
	began, value := threadNs(), uint64(1)
	for threadNs()-began < ms*1e6 {
		for step := uint64(0); step < 150000; step++ {
			value = value*3 + step
		}
	}
	sink = value
	fmt.Println("spent", name, threadNs()-began)
}

//go:noinline
func encode(done chan bool) {
	spend("main.encode", 250)
	done <- true
}

//go:noinline
func decode() { spend("main.decode", 150) }

func main() {
	done := make(chan bool)
	go encode(done)
	decode()
	<-done
}
