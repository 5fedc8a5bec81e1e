# shellcheck shell=bash disable=SC2154,SC2034 # harness.sh shares its variables
# Paged transfers over two rails. Guest 2 writes and reads guest 1's pages, so each guest is a destination.

# share_pages NAME [OPTION...]
share_pages() {
  port=$((port + 1))
  local addresses=rdma://192.0.2.1:$port,rdma://198.51.100.1:$port
  on 1 start "$1" owner "$addresses" --link-ms 1500 "${@:2}"
  barrier
  on 2 start "$1" mover "$addresses" --link-ms 1500 "${@:2}"
}

# grows NAME COUNTER: by more than one transfer.
grows() {
  local before
  remember before "$1" "$2"
  eventually "$1" "$2 > $before + (4 << 20)"
  barrier
}

stop_pages() {
  barrier
  on 2 signal "$1" USR1
  ends "$1" closed
  expect "$1" 'pages > 0 && paged_by_read >= pages * 16384'
  show "$1" pages breaks recoveries rail0_bytes rail1_bytes rail1_failures paged_by_frames
  expect "$1" 'paged_by_frames == 0'
}

through_qp_errors() {
  local least_breaks
  sized least_breaks 6 200
  STRICT_BREAK_EVERY=150 share_pages broken "$@"
  eventually broken "breaks >= $least_breaks && pages > 0"
  stop_pages broken
}

# The first rail to go carries only READs, and the second the frames too.
through_the_loss_of_a_rail() {
  share_pages striped "$@"
  eventually striped 'rail0_bytes > 0 && rail1_bytes > 0'
  barrier
  on 1 step blackhole rail1
  eventually striped 'rail1_failures > 0'
  grows striped rail0_bytes
  on 1 step heal rail1
  grows striped rail1_bytes
  on 1 step blackhole rail0
  eventually striped 'recoveries > 0'
  grows striped rail1_bytes
  on 1 step heal rail0
  grows striped rail0_bytes
  stop_pages striped
}

transfers_go_on_through_qp_errors() { through_qp_errors; }
transfers_go_on_through_the_loss_of_a_rail() { through_the_loss_of_a_rail; }
untouchable_pages_move_through_qp_errors() { through_qp_errors --sealed; }
untouchable_pages_move_through_the_loss_of_a_rail() { through_the_loss_of_a_rail --sealed; }

scenario transfers_go_on_through_qp_errors
scenario transfers_go_on_through_the_loss_of_a_rail
if [[ $DRIVER == rxe ]]; then
  scenario untouchable_pages_move_through_qp_errors
  scenario untouchable_pages_move_through_the_loss_of_a_rail
fi
