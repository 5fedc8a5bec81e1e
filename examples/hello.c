/* The hello of hello.cpp, in C. It talks to that one, and to hello.py. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <verbline/verbline.h>

static void check(verbline_status status) {
  if (status == VERBLINE_OK) return;
  fprintf(stderr, "%s\n", verbline_last_error());
  exit(1);
}

static void receive_one(verbline_runtime* runtime, const char* address) {
  verbline_mailbox* mailbox = NULL;
  verbline_listener* listener = NULL;
  verbline_message* message = NULL;
  char* sender = NULL;
  check(verbline_mailbox_open(runtime, "greetings", VERBLINE_BYTES, NULL, &mailbox));
  check(verbline_listen(runtime, address, &listener));
  check(verbline_receive(mailbox, VERBLINE_FOREVER, &message));
  check(verbline_endpoint_peer_address(verbline_message_sender(message), &sender));
  const verbline_buffer* text = verbline_message_buffer(message);
  printf("%.*s from %s\n", (int)verbline_buffer_size(text), (const char*)verbline_buffer_data(text), sender);
  free(sender);
  verbline_message_destroy(message);
  verbline_listener_destroy(listener);
  verbline_mailbox_destroy(mailbox);
}

static void send_one(verbline_runtime* runtime, const char* address) {
  verbline_endpoint* peer = NULL;
  verbline_outbox* outbox = NULL;
  check(verbline_connect(runtime, address, &peer));
  check(verbline_outbox_open(peer, "greetings", VERBLINE_BYTES, NULL, &outbox));
  check(verbline_send(outbox, verbline_bytes("hello", 5)));
  check(verbline_flush(outbox, VERBLINE_FOREVER));
  verbline_outbox_destroy(outbox);
  verbline_endpoint_destroy(peer);
}

int main(int argc, char** argv) {
  if (argc != 3 || (strcmp(argv[1], "listen") != 0 && strcmp(argv[1], "send") != 0)) {
    fprintf(stderr, "usage: verbline-hello-c listen|send HOST:PORT\n");
    return 2;
  }
  verbline_runtime* runtime = NULL;
  check(verbline_runtime_create(NULL, &runtime));
  (strcmp(argv[1], "listen") == 0 ? receive_one : send_one)(runtime, argv[2]);
  verbline_runtime_destroy(runtime);
}
