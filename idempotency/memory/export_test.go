package memory

func (s *Store) Size() (rows, owners int) { return max(len(s.rows), len(s.ring)), len(s.leases) }
