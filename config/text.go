package config

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Text that was copied from a web page has these.
var oddSpaceAfterKey = regexp.MustCompile(`^[\w.-]+: *[\x{A0}\x{202F}]`)

// readText returns a file's text with plain newlines, however it was saved.
// Bytes that are not UTF-8 stay, since they do no harm in a comment.
func readText(data []byte) (string, []*Problem) {
	if len(data) > maxFile {
		return "", []*Problem{{Text: "the file is larger than 1 MiB: is it the right one?"}}
	}
	text := string(data)
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}), len(data) > 1 && data[0] != 0 && data[1] == 0:
		text = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}), len(data) > 1 && data[0] == 0 && data[1] != 0:
		text = fromUTF16(data, binary.BigEndian)
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimLeft(text, "\uFEFF"))

	var problems []*Problem
	lines := strings.Split(text, "\n")
	isJSON := strings.HasPrefix(strings.TrimSpace(text), "{")
	for i, line := range lines {
		if strings.ContainsFunc(line, isBinary) {
			return "", []*Problem{{Line: i + 1, Text: "this line holds a control character: remove it, and save the file as UTF-8 text"}}
		}
		content := strings.TrimLeftFunc(line, unicode.IsSpace)
		indent := line[:len(line)-len(content)]
		switch {
		case oddSpaceAfterKey.MatchString(content):
			problems = append(problems, &Problem{Line: i + 1, Text: "a no-break space follows the colon: YAML needs a plain space"})
		case strings.Trim(indent, " ") == "":
		case content == "" || content[0] == '#' || isJSON:
			lines[i] = content
		case strings.Contains(indent, "\t"):
			problems = append(problems, &Problem{Line: i + 1, Text: "this line is indented with a tab: YAML needs spaces"})
		default:
			problems = append(problems, &Problem{Line: i + 1, Text: "this line is indented with a no-break space or the like: YAML needs plain spaces"})
		}
	}
	return strings.Join(lines, "\n"), problems
}

func fromUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	text := string(utf16.Decode(units))
	if len(data)%2 == 1 {
		text += "\uFFFD"
	}
	return text
}

func isBinary(r rune) bool {
	return r != '\t' && unicode.IsControl(r) || isMask(r)
}
