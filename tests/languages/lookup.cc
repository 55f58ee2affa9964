// Finds the ids of two words in the table "vocab", and prints their rows of the embedding "words".
// Usage: lookup HOST:PORT

#include <grpcpp/grpcpp.h>

#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

#include "tensortable/v1/embeddings.grpc.pb.h"
#include "tensortable/v1/tables.grpc.pb.h"

namespace tt = tensortable::v1;

void Check(const grpc::Status& status) {
  if (!status.ok()) {
    std::cerr << status.error_message() << "\n";
    std::exit(1);
  }
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  auto channel = grpc::CreateCustomChannel(argv[1], grpc::InsecureChannelCredentials(), arguments);

  tt::FindRequest find;
  find.mutable_table()->set_name("vocab");
  tt::Tensor* keys = find.mutable_keys();
  keys->set_dtype(tt::DTYPE_STR);
  keys->add_shape(2);
  keys->add_offsets(0);
  for (const char* word : {"hello", "world"}) {
    keys->mutable_data()->append(word);
    keys->add_offsets(keys->data().size());
  }
  tt::FindResponse found;
  grpc::ClientContext finding;
  Check(tt::Tables::NewStub(channel)->Find(&finding, find, &found));

  tt::EmbeddingLookupRequest lookup;
  lookup.mutable_embedding()->set_name("words");
  *lookup.mutable_ids() = found.values(0);
  tt::EmbeddingLookupResponse answer;
  grpc::ClientContext looking;
  Check(tt::Embeddings::NewStub(channel)->EmbeddingLookup(&looking, lookup, &answer));

  // The rows are float32, little-endian.
  const std::string& data = answer.rows().data();
  std::vector<float> numbers(data.size() / sizeof(float));
  std::memcpy(numbers.data(), data.data(), data.size());
  for (float number : numbers) std::cout << number << "\n";
}
