// Go calls C, which works and then calls back into Go.
package main

/*
void backInGo(void);
static __attribute__((noinline)) void work_in_c(void) { for (volatile int step = 0; step < 2000000; step++); }
static __attribute__((noinline)) void call_back(void) { backInGo(); __asm__ volatile(""); }
*/
import "C"

import "time"

var sum int

//go:noinline
func workInGo() {
	for step := 0; step < 2000000; step++ {
		sum += step
	}
}

//export backInGo
func backInGo() { workInGo() }

//go:noinline
func enterC() {
	C.work_in_c()
	C.call_back()
}

func main() {
	for began := time.Now(); time.Since(began) < time.Second; {
		enterC()
	}
}
