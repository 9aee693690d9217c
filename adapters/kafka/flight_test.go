package kafka

import (
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/IBM/sarama"

	"github.com/ferry/ferry/adapters"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/message"
)

func TestAnAnswerAskedForAheadServesOnlyTheVeryFetchThatWasGuessed(t *testing.T) {
	for name, spoil := range map[string]func(*flight, *reader){
		"":                  func(*flight, *reader) {},
		"another offset":    func(_ *flight, r *reader) { r.from-- },
		"another lease":     func(_ *flight, r *reader) { r.lease = new(adapters.Lease) },
		"another leader":    func(_ *flight, r *reader) { r.epoch++ },
		"another claim":     func(_ *flight, r *reader) { r.claim = &claim{partition: r.claim.partition} },
		"a partition less":  func(fl *flight, _ *reader) { fl.from = append(fl.from, reader{claim: &claim{}}) },
		"a failed request":  func(fl *flight, _ *reader) { fl.res, fl.err = nil, net.ErrClosed },
		"a throttled one":   func(fl *flight, _ *reader) { fl.res.Blocks = nil },
		"a partition error": func(fl *flight, r *reader) { r.blockOf(fl.res).Err = sarama.ErrOffsetOutOfRange },
	} {
		r := reader{claim: &claim{partition: partition{orders, 0}}, lease: new(adapters.Lease), from: 7, epoch: 1}
		fl := &flight{from: []reader{r}, res: &sarama.FetchResponse{Blocks: map[string]map[int32]*sarama.FetchResponseBlock{orders: {0: {}}}}}
		spoil(fl, &r)
		if got := fl.serves([]reader{r}); got != (name == "") {
			t.Errorf("with %q, serves is %v", name, got)
		}
	}
}

func TestDeliveriesKeepNothingOfTheirResponseOrOfEachOther(t *testing.T) {
	var response [][]byte
	in := func(text string) []byte {
		response = append(response, []byte(text))
		return response[len(response)-1]
	}
	batch := &sarama.RecordBatch{Version: 2}
	var want []message.Message
	for i := range 3 * fullChunk {
		own := strconv.Itoa(i)
		m := message.Message{ID: own, Key: []byte("k" + own), Body: []byte("b" + own), Headers: message.Headers{{Key: "h", Value: []byte(own)}}}
		record := &sarama.Record{OffsetDelta: int64(i), Key: in("k" + own), Value: in("b" + own)}
		for _, h := range wire.Stamp(slices.Clone(m.Headers), &m, []byte("s"+own)) {
			record.Headers = append(record.Headers, &sarama.RecordHeader{Key: in(h.Key), Value: in(string(h.Value))})
		}
		batch.Records, want = append(batch.Records, record), append(want, m)
	}
	q := queue{limit: load{1000, 1 << 20}}
	var got []adapters.Delivery
	for range 2 { // the second time in the chunks of the first
		r := reader{claim: &claim{}}
		r.unpack(&sarama.FetchResponseBlock{RecordsSet: []*sarama.Records{{RecordBatch: batch}}}, &load{}, q.limit)
		for _, ch := range r.chunks {
			q.put(ch)
		}
		taken := make([]adapters.Delivery, 1000)
		got = append(got, taken[:q.take(taken, 1<<20).messages]...)
	}
	for _, b := range response {
		clear(b)
	}
	if len(got) != 2*len(want) || q.held != (load{}) {
		t.Fatalf("got %d deliveries, and %+v is still held", len(got), q.held)
	}
	for i, d := range got {
		m, w := d.Message, want[i%len(want)]
		if m.ID != w.ID || string(m.Key) != string(w.Key) || string(m.Body) != string(w.Body) || string(d.State) != "s"+w.ID ||
			len(m.Headers) != 1 || string(m.Headers[0].Value) != w.ID {
			t.Fatalf("delivery %d is %+v", i, d)
		}
	}
}
