"""gRPC services whose handlers take and return dictionaries, with messages from a table and no generated code."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

Field = descriptor_pb2.FieldDescriptorProto
SCALARS = {"string": Field.TYPE_STRING, "bool": Field.TYPE_BOOL, "int": Field.TYPE_INT64}


class Messages:
    """`table` maps a message's name to its fields, as in `"1 id string, 2 devices []Device"`."""

    def __init__(self, table):
        file = descriptor_pb2.FileDescriptorProto(name="messages", syntax="proto3")
        for message_name, fields in table.items():
            message = file.message_type.add(name=message_name)
            for number, name, type_name in (field.split() for field in fields.split(",") if field):
                element = type_name.removeprefix("[]")
                label = Field.LABEL_OPTIONAL if element == type_name else Field.LABEL_REPEATED
                kind = {"type": SCALARS[element]} if element in SCALARS else {"type_name": element}
                message.field.add(number=int(number), name=name, label=label, **kind)
        self._pool = descriptor_pool.DescriptorPool()
        self._pool.Add(file)

    def build_encoder(self, name):
        """Returns a serialiser for the message `name`. It ignores unknown keys, so messages can share a dict."""
        message = self._get_message_class(name)
        return lambda value: json_format.ParseDict(value or {}, message(), True).SerializeToString()

    def build_decoder(self, name):
        message = self._get_message_class(name)
        options = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
        return lambda data: json_format.MessageToDict(message.FromString(data), **options)

    def build_unary_handler(self, function, request, response):
        return grpc.unary_unary_rpc_method_handler(function, self.build_decoder(request), self.build_encoder(response))

    def build_stream_handler(self, function, request, response):
        return grpc.unary_stream_rpc_method_handler(function, self.build_decoder(request), self.build_encoder(response))

    def _get_message_class(self, name):
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))


def start_server(socket_path, services):
    """Starts a server for `{service: {method: handler}}`; other methods return UNIMPLEMENTED."""
    handlers = [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]
    server = grpc.server(ThreadPoolExecutor(max_workers=8), handlers)
    server.add_insecure_port(f"unix:{socket_path}")
    server.start()
    return server
