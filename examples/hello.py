"""The hello of hello.cpp, in Python: hello.py listen|send HOST:PORT"""

import sys

import verbline

with verbline.Runtime() as runtime:
    match sys.argv[1:]:
        case ["listen", address]:
            mailbox = runtime.mailbox("greetings", str)
            runtime.listen(address)
            text, sender = mailbox.receive_from()
            print(text, "from", sender.peer_address)
        case ["send", address]:
            outbox = runtime.connect(address).outbox("greetings", str)
            outbox.send("hello")
            outbox.flush()  # returns once the mailbox has it
        case _:
            sys.exit(__doc__)
