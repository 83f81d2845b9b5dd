services:
  inboard:
    image: inboard
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: ["serve", "--host", "0.0.0.0", "--model", "${INBOARD_MODEL:-qwen3.8-27b}"]
    environment:
      INBOARD_API_KEY: ${INBOARD_API_KEY:?set it to the key that clients must send}
    ports:
      # Remove the address to let other machines in.
      - 127.0.0.1:8080:8080
    volumes:
      - home:/home/inboard
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    restart: unless-stopped
    stop_grace_period: 70s

volumes:
  home:
