package ferrytest

var LoopBase = &loopBase
