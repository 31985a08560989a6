"""One public function per job. Only jobs combine the packages below them."""
