#include "python/native/codec.hpp"

#include <pybind11/stl.h>

#include <cmath>

namespace verbline::python {
Type::Type(std::vector<Node> described)
    : nodes(std::move(described)),
      shape(make_shape()),
      signature(signature_of(shape)),
      stride(nodes.front().size <= kMaxEagerBytes ? nodes.front().size : 0) {}

Shape Type::make_shape() const {
  using Kind = ShapeNode::Kind;
  constexpr std::array kKinds{Kind::fixed,   Kind::fixed,    Kind::fixed,  Kind::fixed, Kind::counted,
                              Kind::counted, Kind::buffer,   Kind::fields, Kind::fixed, Kind::vector,
                              Kind::array,   Kind::optional, Kind::fields, Kind::tuple, Kind::variant,
                              Kind::map,     Kind::set};
  Shape made;
  for (const Node& node : nodes) {
    Kind kind = kKinds.at(static_cast<std::size_t>(node.form));
    if (kind == Kind::fixed && !node.maker.is_none()) kind = Kind::enumeration;
    if (kind == Kind::tuple && !node.name.empty()) kind = Kind::fields;
    made.push_back({kind, node.count, node.name, node.parts, node.labels});
    for (std::size_t index = 0; kind == Kind::fields && node.count + index < node.parts.size(); ++index) {
      Encoded out;
      if (node.form == Form::structure) {
        out.bytes.resize(nodes[node.parts.at(node.count + index)].size);
      } else {
        encode_default(nodes[node.parts.at(node.count + index)], node.defaults[index], out);
      }
      made.back().defaults.emplace_back(out.bytes.begin(), out.bytes.end());
    }
  }
  return made;
}

ChannelType channel_of(Carries carries, const Type& forth, const Type* back) {
  if (back == nullptr) return channel_type(carries, {forth.shape}, forth.stride);
  return channel_type(carries, {forth.shape, back->shape}, forth.stride, back->stride);
}

void bind_types(py::module_& module) {
  const auto make = [](const py::list& described) {
    std::vector<Type::Node> nodes;
    for (const py::handle node : described) {
      std::vector<Label> labels;
      for (auto& [name, value] :
           node.attr("labels").cast<std::vector<std::pair<std::string, std::int64_t>>>())
        labels.push_back({std::move(name), value});
      nodes.push_back(
          {static_cast<Type::Form>(node.attr("form").cast<int>()), node.attr("count").cast<std::uint32_t>(),
           node.attr("size").cast<std::uint32_t>(), node.attr("name").cast<std::string>(),
           node.attr("parts").cast<std::vector<std::uint32_t>>(), std::move(labels), node.attr("maker"),
           node.attr("defaults"), node.attr("names"), node.attr("attributes"), node.attr("spare_slots"),
           node.attr("memory_size").cast<std::size_t>(), node.attr("runs").cast<decltype(Type::Node::runs)>(),
           node.attr("bools").cast<std::vector<std::size_t>>(), node.attr("to_wire"), node.attr("from_wire"),
           node.attr("order_for")});
    }
    return std::make_shared<Type>(std::move(nodes));
  };
  py::class_<Type, std::shared_ptr<Type>>(module, "Type")
      .def(py::init(make))
      .def_readonly("signature", &Type::signature);
}

}  // namespace verbline::python
