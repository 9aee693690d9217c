package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"iter"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// newFetch starts a request for committed records, outside any fetch session.
func (c *cluster) newFetch(size int, wait time.Duration) *sarama.FetchRequest {
	return &sarama.FetchRequest{
		Version: 11, Isolation: sarama.ReadCommitted, SessionEpoch: -1,
		MinBytes: c.conf.Consumer.Fetch.Min, MaxBytes: int32(size), MaxWaitTime: int32(wait.Milliseconds()),
	}
}

func (c *cluster) fetch(ctx context.Context, addr string, req *sarama.FetchRequest) (*sarama.FetchResponse, error) {
	res, err := ask(ctx, &c.pool, addr, requestTimeout, (*sarama.Broker).Fetch, req)
	if err != nil {
		return nil, err
	}
	return res, codeError(sarama.KError(res.ErrorCode))
}

// committedBatches yields a block's batches in order. Those that hold nothing
// for a reader of committed records come without records, so that their offsets
// are passed.
func committedBatches(block *sarama.FetchResponseBlock) iter.Seq[*sarama.RecordBatch] {
	upTo := func(next int64) *sarama.RecordBatch { return &sarama.RecordBatch{FirstOffset: next - 1} }
	return func(yield func(*sarama.RecordBatch) bool) {
		if len(block.RecordsSet) == 0 {
			yield(upTo(afterEmptyBatches(block)))
			return
		}
		aborted := slices.SortedFunc(slices.Values(block.AbortedTransactions), func(a, b *sarama.AbortedTransaction) int {
			return cmp.Compare(a.FirstOffset, b.FirstOffset)
		})
		aborting := map[int64]bool{} // by producer id
		for _, records := range block.RecordsSet {
			if records.MsgSet != nil {
				for _, message := range records.MsgSet.Messages {
					if !yield(fromLegacy(message)) {
						return
					}
				}
				continue
			}
			batch := records.RecordBatch
			if batch.PartialTrailingRecord {
				yield(upTo(batch.FirstOffset))
				return
			}
			for ; len(aborted) > 0 && aborted[0].FirstOffset <= batch.LastOffset(); aborted = aborted[1:] {
				aborting[aborted[0].ProducerID] = true
			}
			if isAbortMarker(batch) {
				delete(aborting, batch.ProducerID)
			}
			if batch.Control || batch.IsTransactional && aborting[batch.ProducerID] {
				batch = upTo(batch.LastOffset() + 1)
			}
			if !yield(batch) {
				return
			}
		}
	}
}

// afterEmptyBatches returns the offset that follows a block of batches which
// compaction has emptied, or 0. Sarama leaves those out and keeps their end in
// a private field; to guess it instead could skip records.
func afterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	field := reflect.ValueOf(block).Elem().FieldByName("recordsNextOffset")
	if field.Kind() != reflect.Pointer || field.IsNil() || !field.Elem().CanInt() {
		return 0
	}
	return field.Elem().Int()
}

// isAbortMarker reads a control record's key: a version, and then a type.
func isAbortMarker(batch *sarama.RecordBatch) bool {
	if !batch.Control || len(batch.Records) == 0 {
		return false
	}
	key := batch.Records[0].Key
	return len(key) >= 4 && binary.BigEndian.Uint16(key[2:]) == uint16(sarama.ControlRecordAbort)
}

// fromLegacy converts a message in a format from before Kafka 0.11, which an
// old log may still hold. A compressed one wraps several.
func fromLegacy(outer *sarama.MessageBlock) *sarama.RecordBatch {
	inner := outer.Messages()
	batch := &sarama.RecordBatch{
		FirstOffset: outer.Offset, PartitionLeaderEpoch: -1,
		FirstTimestamp: outer.Msg.Timestamp, MaxTimestamp: outer.Msg.Timestamp, LogAppendTime: outer.Msg.LogAppendTime,
	}
	for _, m := range inner {
		// The wrapper has the offset of its last message.
		batch.Records = append(batch.Records, &sarama.Record{
			Key: m.Msg.Key, Value: m.Msg.Value,
			OffsetDelta: m.Offset - inner[len(inner)-1].Offset, TimestampDelta: m.Msg.Timestamp.Sub(outer.Msg.Timestamp),
		})
	}
	return batch
}

// recordsFrom yields a batch's records from an offset on.
func recordsFrom(batch *sarama.RecordBatch, from int64) iter.Seq[fetched] {
	return func(yield func(fetched) bool) {
		for _, record := range batch.Records {
			f := fetched{record, batch.FirstOffset + record.OffsetDelta, batch.MaxTimestamp, batch.PartitionLeaderEpoch}
			if !batch.LogAppendTime {
				f.at = batch.FirstTimestamp.Add(record.TimestampDelta)
			}
			if f.offset >= from && !yield(f) {
				return
			}
		}
	}
}
