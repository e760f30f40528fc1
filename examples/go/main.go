// Streams a guarded answer: go run . HOST:PORT QUESTION
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	shield "example.com/backend/gen/vlmshield/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: go run . HOST:PORT QUESTION")
	}
	conn, err := grpc.NewClient(os.Args[1],
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// The default of 4 MiB is less than some of the images that Protect returns.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(128<<20)))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	ctx := metadata.AppendToOutgoingContext(context.Background(),
		"authorization", "Bearer "+os.Getenv("VLMSHIELD_API_KEY"))
	stream, err := shield.NewShieldServiceClient(conn).CompleteStream(ctx, &shield.CompleteStreamRequest{
		Messages: []*shield.Message{{
			Role:  shield.Role_ROLE_USER,
			Parts: []*shield.Part{{Content: &shield.Part_Text{Text: os.Args[2]}}},
		}},
		OpenaiJson: `{"max_tokens": 200}`,
	})
	if err != nil {
		log.Fatal(err)
	}
	for {
		piece, err := stream.Recv()
		if err == io.EOF {
			return
		}
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(piece.Text)
		if piece.FinishReason != "" {
			fmt.Printf("\n[%s]\n", piece.FinishReason)
		}
	}
}
