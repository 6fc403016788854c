// One query after another to a slow server. `queries IDLE_GOROUTINES QUERIES`.
package main

import (
	"net"
	"os"
	"strconv"
	"time"
)

func serve(listener net.Listener) {
	connection, _ := listener.Accept()
	query := make([]byte, 1)
	for {
		connection.Read(query)
		time.Sleep(20 * time.Millisecond)
		connection.Write(query)
	}
}

func fetch(connection net.Conn, key int) {
	query := []byte{byte(key)}
	connection.Write(query)
	connection.Read(query)
}

func idle(never chan int) { <-never }

func main() {
	idlers, _ := strconv.Atoi(os.Args[1])
	queries, _ := strconv.Atoi(os.Args[2])
	never := make(chan int)
	for i := 0; i < idlers; i++ {
		go idle(never)
	}
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	go serve(listener)
	connection, _ := net.Dial("tcp", listener.Addr().String())
	os.Stdout.WriteString("ready\n")
	for key := 0; key < queries; key++ {
		fetch(connection, key)
	}
}
