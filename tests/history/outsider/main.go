// An outsider's check, with Go's transparency log and none of our code.
//
//	outsider VERIFIER_KEY checkpoint FILE
//	outsider VERIFIER_KEY inclusion FILE
//	outsider VERIFIER_KEY consistency FILE EARLIER_CHECKPOINT
package main

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func check(err error) {
	if err != nil {
		fmt.Println("refused:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// ParseTree takes only Go's own origin, so it gets that in place of ours.
func open(signed string) tlog.Tree {
	verifier := must(note.NewVerifier(os.Args[1]))
	opened := must(note.Open([]byte(signed), note.VerifierList(verifier)))
	rest, ours := strings.CutPrefix(opened.Text, verifier.Name()+"\n")
	if !ours {
		check(fmt.Errorf("another origin"))
	}
	return must(tlog.ParseTree([]byte("go.sum database tree\n" + rest)))
}

func hashes(lines []string) (proof []tlog.Hash) {
	for _, line := range lines {
		proof = append(proof, must(tlog.ParseHash(line)))
	}
	return proof
}

// As docs/reference.md gives it.
func leaf(extra string) tlog.Hash {
	var given struct{ Salt, Entry string }
	check(json.Unmarshal(must(base64.StdEncoding.DecodeString(extra)), &given))
	var entry struct {
		Row struct {
			CreatedAt string `json:"created_at"`
		}
		WasDated string `json:"was_dated"`
	}
	check(json.Unmarshal([]byte(given.Entry), &entry))
	dates := entry.Row.CreatedAt
	if entry.WasDated != "" {
		dates += " " + entry.WasDated
	}
	salt := must(hex.DecodeString(given.Salt))
	dateSalt := sha256.Sum256(salt)
	first := sha256.Sum256([]byte(string(dateSalt[:16]) + dates))
	second := sha256.Sum256([]byte(string(salt) + given.Entry))
	return tlog.RecordHash(append(first[:], second[:]...))
}

func main() {
	text := string(must(os.ReadFile(os.Args[3])))
	proof, signed, _ := strings.Cut(text, "\n\n")
	lines := strings.Split(proof, "\n")
	switch os.Args[2] {
	case "checkpoint":
		open(text)
	case "inclusion":
		tree := open(signed)
		index := must(strconv.ParseInt(strings.TrimPrefix(lines[2], "index "), 10, 64))
		hash := leaf(strings.TrimPrefix(lines[1], "extra "))
		check(tlog.CheckRecord(hashes(lines[3:]), tree.N, tree.Hash, index, hash))
	default:
		tree, earlier := open(signed), open(string(must(os.ReadFile(os.Args[4]))))
		check(tlog.CheckTree(hashes(lines[1:]), tree.N, tree.Hash, earlier.N, earlier.Hash))
	}
	fmt.Println("accepted")
}
