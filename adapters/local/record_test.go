package local

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/message"
)

var sample = encode(&adapters.Outgoing{Message: message.Message{ID: "id", Body: []byte("body")}, State: []byte("{}")}, time.Unix(1, 2))

func TestADamagedRecordIsDeliveredAsTheBody(t *testing.T) {
	damaged := [][]byte{append([]byte{2}, sample[1:]...), append(bytes.Clone(sample), 2, 'h')}
	for n := range sample {
		damaged = append(damaged, sample[:n])
	}
	for _, record := range damaged {
		if d := decode(record); !reflect.DeepEqual(d, adapters.Delivery{Message: message.Message{Body: record}}) {
			t.Errorf("%q became %+v", record, d)
		}
	}
}

func FuzzWhatIsDecodedSurvivesEncoding(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, record []byte) {
		again := func(d adapters.Delivery) adapters.Delivery {
			return decode(encode(&adapters.Outgoing{Message: d.Message, State: d.State}, time.Unix(1, 0)))
		}
		first := decode(record)
		if second := again(first); !bytes.Equal(second.Message.Body, first.Message.Body) || !reflect.DeepEqual(again(second), second) {
			t.Errorf("%+v became %+v", first, second)
		}
	})
}
